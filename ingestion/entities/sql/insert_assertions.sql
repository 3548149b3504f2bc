-- An assertion from a file stays, even if the attribute that it was first derived from changes.
INSERT INTO entities_assertion AS stored (entity_type_id, source, from_key, kind, to_type, to_key, to_source, is_derived)
SELECT %(entity_type)s, %(source)s, from_key, kind, to_type, to_key, to_source, false
FROM jsonb_to_recordset(%(rows)s::jsonb) AS given (from_key text, kind text, to_type text, to_key text, to_source text)
ON CONFLICT (entity_type_id, source, from_key, kind, to_type, to_key, to_source) DO UPDATE
SET is_derived = false WHERE stored.is_derived;
