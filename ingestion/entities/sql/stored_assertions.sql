-- The row numbers of the given assertions that are stored, and whether each is derived. One index lookup for each.
SELECT given."row", stored.is_derived
FROM jsonb_to_recordset(%(rows)s::jsonb)
    AS given ("row" bigint, from_key text, kind text, to_type text, to_key text, to_source text)
CROSS JOIN LATERAL (
    SELECT is_derived FROM entities_assertion
    WHERE entity_type_id = %(entity_type)s AND source = %(source)s AND from_key = given.from_key AND kind = given.kind
      AND to_type = given.to_type AND to_key = given.to_key AND to_source = given.to_source
    LIMIT 1
) AS stored;
