-- Every row conflicts. Unlike a join, that finds each record by its index entry whatever the statistics say.
-- Values of attributes that are no longer defined stay, unless `clear_missing`. The digest does not cover them, so
-- such a record gets the digest 0, and the next load compares its values.
INSERT INTO entities_record AS stored (entity_type_id, source, key, label, attributes, digest)
SELECT %(entity_type)s, %(source)s, key, label, attributes, digest
FROM jsonb_to_recordset(%(rows)s::jsonb) AS given (key text, label text, attributes jsonb, digest bigint)
ON CONFLICT (entity_type_id, source, key) DO UPDATE
SET label = excluded.label,
    attributes = CASE WHEN %(clear_missing)s THEN excluded.attributes ELSE stored.attributes || excluded.attributes END,
    digest = CASE WHEN %(clear_missing)s OR stored.attributes - %(names)s::text[] = '{}' THEN excluded.digest ELSE 0 END,
    quality = NULL, quality_reasons = NULL;
