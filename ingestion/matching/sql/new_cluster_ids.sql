-- Unused ids, packed into one value.
SELECT string_agg(int8send(nextval((SELECT pg_get_serial_sequence('matching_cluster', 'id')::regclass))), ''::bytea)
FROM generate_series(1, %(count)s::bigint);
