-- The keys whose events claim a unique value of these owners. Each owner is one probe of `blocked_by_owner`.
-- With the status in the subquery, stale statistics would suggest reading all open dead letters for each.
SELECT blocked.entry_key
FROM unnest(%(keys)s::text[]) AS owner
CROSS JOIN LATERAL (
    SELECT entry_key, status FROM handbook_deadletter WHERE event IS NOT NULL AND owner_keys @> ARRAY[owner] OFFSET 0
) AS blocked
WHERE blocked.status = 'open';
