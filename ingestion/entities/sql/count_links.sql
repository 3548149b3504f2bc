-- For each of `values`, the records that have it in any of the attributes `names`. A record counts once for a value.
SELECT link.value, count(*)
FROM entities_record AS record
CROSS JOIN LATERAL (
    SELECT DISTINCT record.attributes ->> name AS value FROM unnest(%(names)s::text[]) AS name
) AS link
WHERE record.entity_type_id = %(entity_type)s AND link.value = ANY (%(values)s::text[])
GROUP BY link.value;
