WITH records AS (
    DELETE FROM entities_record WHERE entity_type_id = %(entity_type)s AND source = %(source)s RETURNING 1
), row_cache AS (
    DELETE FROM entities_rowcacherun WHERE source_id IN (
        SELECT id FROM entities_recordsource WHERE entity_type_id = %(entity_type)s AND name = %(source)s
    )
), source AS (
    DELETE FROM entities_recordsource WHERE entity_type_id = %(entity_type)s AND name = %(source)s
)
SELECT count(*) FROM records;
