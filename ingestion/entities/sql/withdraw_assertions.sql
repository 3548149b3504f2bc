-- Derived assertions that their record no longer implies, with their relationships.
WITH stale AS (
    SELECT id
    FROM entities_assertion AS assertion
    WHERE entity_type_id = %(entity_type)s AND source = %(source)s
      AND from_key > %(after)s AND (%(through)s::text IS NULL OR from_key <= %(through)s)
      AND is_derived
      AND (
          (kind, to_type) NOT IN (SELECT name, "to" FROM entities_attribute WHERE entity_type_id = %(entity_type)s)
          OR to_key IS DISTINCT FROM (
              SELECT attributes ->> assertion.kind
              FROM entities_record
              WHERE entity_type_id = %(entity_type)s AND source = %(source)s AND key = assertion.from_key
          )
      )
), unlinked AS (
    DELETE FROM entities_relationship WHERE assertion_id = ANY (ARRAY(SELECT id FROM stale))
)
DELETE FROM entities_assertion WHERE id = ANY (ARRAY(SELECT id FROM stale));
