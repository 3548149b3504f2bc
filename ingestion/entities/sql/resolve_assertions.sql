-- Link each assertion whose two ends exist, and unlink the others. Returns how many are linked, and the others.
WITH types AS MATERIALIZED (
    SELECT type.id, type.name, array_agg(source.name) AS sources
    FROM entities_entitytype AS type
    JOIN entities_recordsource AS source ON source.entity_type_id = type.id
    GROUP BY type.id
), ends AS (
    SELECT assertion.*, target.candidate_sources, target.id AS to_id, (
        SELECT id FROM entities_record
        WHERE entity_type_id = %(entity_type)s AND source = %(source)s AND key = assertion.from_key
    ) AS from_id
    FROM entities_assertion AS assertion
    LEFT JOIN types ON types.name = assertion.to_type
    CROSS JOIN LATERAL (
        -- The asserting source's own record, or else the only one with that key.
        SELECT array_agg(source ORDER BY source) AS candidate_sources,
               coalesce(min(id) FILTER (WHERE source = %(source)s), CASE WHEN count(*) = 1 THEN min(id) END) AS id
        FROM entities_record
        WHERE entity_type_id = types.id AND key = assertion.to_key
          AND source = ANY (CASE assertion.to_source WHEN '' THEN types.sources ELSE ARRAY[assertion.to_source] END)
    ) AS target
    WHERE assertion.entity_type_id = %(entity_type)s AND assertion.source = %(source)s
      AND from_key > %(after)s AND (%(through)s::text IS NULL OR from_key <= %(through)s)
), linked AS (
    INSERT INTO entities_relationship AS stored (assertion_id, from_record_id, to_record_id)
    SELECT id, from_id, to_id FROM ends WHERE from_id IS NOT NULL AND to_id IS NOT NULL
    ON CONFLICT (assertion_id) DO UPDATE
    SET to_record_id = excluded.to_record_id WHERE stored.to_record_id <> excluded.to_record_id
), unlinked AS (
    DELETE FROM entities_relationship WHERE assertion_id = ANY (ARRAY(SELECT id FROM ends WHERE to_id IS NULL))
)
SELECT count(*) FILTER (WHERE from_id IS NOT NULL AND to_id IS NOT NULL),
       json_agg(
           json_build_object(
               'has_from', from_id IS NOT NULL, 'candidate_sources', candidate_sources,
               'from', from_key, 'kind', kind, 'to', to_key, 'to_type', to_type, 'to_source', to_source
           ) ORDER BY from_key, kind, to_key
       ) FILTER (WHERE from_id IS NULL OR to_id IS NULL)
FROM ends;
