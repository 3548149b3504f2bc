-- Each cluster's id and size, packed into one value.
SELECT string_agg(int8send(id) || int8send(size), ''::bytea)
FROM matching_cluster
WHERE entity_type_id = %(entity_type)s;
