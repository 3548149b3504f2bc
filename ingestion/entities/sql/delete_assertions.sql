WITH unlinked AS (
    DELETE FROM entities_relationship WHERE assertion_id = ANY (%(ids)s::bigint[])
)
DELETE FROM entities_assertion WHERE id = ANY (%(ids)s::bigint[]);
