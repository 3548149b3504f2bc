-- The keys are given as in stored_digests.sql. The last column says whether an undefined attribute has a value.
SELECT key, attributes::text, jsonb_strip_nulls(attributes - %(names)s::text[]) <> '{}'
FROM entities_record
WHERE entity_type_id = %(entity_type)s AND source = %(source)s
  AND key = ANY ((SELECT string_to_array(%(keys)s, E'\n'))::text[]);
