-- One assertion for each reference attribute that has a value. Returns how many there are, and how many are new.
WITH implied AS (
    SELECT record.key, attribute.name, attribute."to", record.attributes ->> attribute.name AS to_key
    FROM entities_record AS record
    JOIN entities_attribute AS attribute USING (entity_type_id)
    WHERE entity_type_id = %(entity_type)s AND record.source = %(source)s
      AND record.key > %(after)s AND (%(through)s::text IS NULL OR record.key <= %(through)s)
      AND attribute.kind = 'reference'
      -- An attribute that was once free text may hold what cannot be a key.
      AND octet_length(record.attributes ->> attribute.name) <= %(max_key_bytes)s
), inserted AS (
    INSERT INTO entities_assertion (entity_type_id, source, from_key, kind, to_type, to_key, to_source, is_derived)
    SELECT %(entity_type)s, %(source)s, key, name, "to", to_key, '', true FROM implied
    ON CONFLICT DO NOTHING
    RETURNING 1
)
SELECT (SELECT count(*) FROM implied), (SELECT count(*) FROM inserted);
