-- The labels come as one object, by key, so there is no join for stale statistics to spoil.
UPDATE entities_record
SET label = %(labels)s::jsonb ->> key
WHERE entity_type_id = %(entity_type)s AND source = %(source)s
  AND key > %(after)s AND (%(through)s::text IS NULL OR key <= %(through)s)
  AND label <> %(labels)s::jsonb ->> key;
