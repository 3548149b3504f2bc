-- With their relationships in one statement, so that none is recorded as unresolved in between.
WITH deleted AS (
    DELETE FROM entities_assertion WHERE entity_type_id = %(entity_type)s AND source = %(source)s RETURNING id
), unlinked AS (
    DELETE FROM entities_relationship WHERE assertion_id IN (SELECT id FROM deleted)
)
SELECT count(*) FROM deleted;
