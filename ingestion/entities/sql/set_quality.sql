-- The scores come as one object, {key: [quality, reasons]}, so there is no join for stale statistics to spoil.
UPDATE entities_record
SET quality = (%(scores)s::jsonb -> key -> 0)::float, quality_reasons = %(scores)s::jsonb -> key -> 1
WHERE entity_type_id = %(entity_type)s AND source = %(source)s
  AND key > %(after)s AND (%(through)s::text IS NULL OR key <= %(through)s)
  AND jsonb_build_array(quality, quality_reasons) <> %(scores)s::jsonb -> key;
