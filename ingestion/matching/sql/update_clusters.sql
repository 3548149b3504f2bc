WITH deleted AS (
    DELETE FROM matching_cluster WHERE id = ANY (%(deleted_ids)s::bigint[])
)
UPDATE matching_cluster AS cluster SET size = changed.size
FROM unnest(%(ids)s::bigint[], %(sizes)s::integer[]) AS changed (id, size)
WHERE cluster.id = changed.id;
