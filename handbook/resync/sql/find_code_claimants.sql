-- A candidate's twin is the newest id without a live entry whose event claims a unique value of that candidate alone.
-- It replaces a twin that has neither an entry nor such an event. `run_id` is null for the queue of deletes.
WITH claimant AS (
    SELECT owner_keys[1] AS owner_key, (array_agg(entry_key ORDER BY arrival DESC))[1] AS key,
        array_agg(entry_key) AS all_keys
    FROM handbook_deadletter AS dead_letter
    WHERE status = 'open' AND type = %(type)s AND event IS NOT NULL AND cardinality(owner_keys) = 1
      AND NOT EXISTS (SELECT FROM handbook_entry WHERE key = dead_letter.entry_key AND NOT is_archived)
    GROUP BY 1
)
UPDATE handbook_candidate AS candidate
SET twin_id = claimant.key, twin_reason = 'same_code'
FROM claimant
WHERE candidate.entry_id = claimant.owner_key AND candidate.run_id IS NOT DISTINCT FROM %(run_id)s::bigint
  AND candidate.resolution = 'pending' AND candidate.decision_id IS NULL
  AND (candidate.twin_id IS NULL OR candidate.twin_id <> ALL (claimant.all_keys))
  AND NOT EXISTS (SELECT FROM handbook_entry WHERE key = candidate.twin_id);
