-- For a candidate that has no twin yet: the entry in its group with the most similar name at about its coordinates.
-- The further apart the two are, the more similar their names must be, and numbers in them must be equal.
-- Entries are joined by cells of 0.05 degrees, so that each candidate is compared only with its neighbours.
WITH missing AS MATERIALIZED (
    SELECT candidate.id, entry.key, entry.search_name, candidate.group_value,
        regexp_replace(entry.search_name, '\D+', '', 'g') AS digits,
        (entry.state::json ->> %(latitude)s::text)::float8 AS latitude,
        (entry.state::json ->> %(longitude)s::text)::float8 AS longitude
    FROM handbook_candidate AS candidate
    JOIN handbook_entry AS entry ON entry.key = candidate.entry_id
    WHERE (candidate.run_id = %(run_id)s OR %(run_id)s::bigint IS NULL AND candidate.run_id IS NULL)
      AND candidate.type = %(type)s AND candidate.resolution = 'pending' AND candidate.twin_id IS NULL
), missing_cell AS MATERIALIZED (
    SELECT missing.*, point(floor(latitude * 20) + row_offset, floor(longitude * 20) + column_offset)::text AS cell
    FROM missing, generate_series(-1, 1) AS row_offset, generate_series(-1, 1) AS column_offset
    -- Many sources write an unknown position as 0, 0.
    WHERE (latitude, longitude) <> (0, 0)
), live AS MATERIALIZED (
    SELECT key, search_name, state::json ->> %(group_by)s::text AS group_value,
        regexp_replace(search_name, '\D+', '', 'g') AS digits,
        (state::json ->> %(latitude)s::text)::float8 AS latitude,
        (state::json ->> %(longitude)s::text)::float8 AS longitude
    FROM handbook_entry
    WHERE type = %(type)s AND NOT is_archived AND EXISTS (SELECT FROM missing_cell)
      AND (
          %(tag_prefix)s::text IS NULL OR EXISTS (SELECT FROM missing WHERE group_value IS NULL)
          OR tags && ARRAY(SELECT DISTINCT %(tag_prefix)s::text || group_value FROM missing WHERE group_value IS NOT NULL)
      )
), neighbour AS MATERIALIZED (
    SELECT missing.id, live.key, missing.search_name AS old_name, live.search_name AS new_name, distance.km
    FROM missing_cell AS missing
    JOIN live ON missing.cell = point(floor(live.latitude * 20) + 0, floor(live.longitude * 20) + 0)::text
        AND missing.digits = live.digits
    CROSS JOIN LATERAL (
        SELECT 111.2 * sqrt(
            (live.latitude - missing.latitude) ^ 2
            + ((live.longitude - missing.longitude) * cos(radians(missing.latitude))) ^ 2
        ) AS km
    ) AS distance
    WHERE distance.km <= %(nearby_km)s AND live.key <> missing.key
      AND live.group_value IS NOT DISTINCT FROM missing.group_value
), twin AS (
    SELECT DISTINCT ON (id) id, key
    FROM neighbour
    JOIN handbook_syncstate AS sync USING (key)
    WHERE sync.deleted_at_source IS NULL
      AND (%(received_since)s::timestamptz IS NULL OR %(received_since)s <= handbook_received_at(
          sync.last_event_at, sync.row_digest, (SELECT pulled_at FROM handbook_sourcestate WHERE type = %(type)s)
      ))
      AND similarity(old_name, new_name)
          >= CASE WHEN km <= %(coincident_km)s THEN %(coincident_similarity)s ELSE %(nearby_similarity)s END
    ORDER BY id, similarity(old_name, new_name) DESC, km, key
)
UPDATE handbook_candidate AS candidate
SET twin_id = twin.key, twin_reason = 'similar_name'
FROM twin
WHERE candidate.id = twin.id;
