-- A digest of 0 matches no row, so the next load compares the record's values.
UPDATE entities_record
SET attributes = attributes - %(old)s::text || jsonb_build_object(
        %(new)s::text,
        CASE WHEN %(keep_new)s AND attributes ->> %(new)s::text IS NOT NULL
             THEN attributes -> %(new)s::text ELSE attributes -> %(old)s::text END
    ),
    digest = 0
WHERE entity_type_id = %(entity_type)s AND attributes ? %(old)s::text;
