-- A candidate's twin is the nearest entry with its name and group that the source still has: most likely the same
-- thing under a new id. `run_id` is null for the queue of deletes.
WITH twin AS (
    SELECT candidate.id, nearest.key
    FROM handbook_candidate AS candidate
    JOIN handbook_entry AS missing ON missing.key = candidate.entry_id
    CROSS JOIN LATERAL (
        SELECT other.key
        FROM (
            SELECT key, state::jsonb AS new, missing.state::jsonb AS old
            FROM handbook_entry
            WHERE type = missing.type AND search_name = missing.search_name AND key <> missing.key AND NOT is_archived
            LIMIT 1000
        ) AS other
        JOIN handbook_syncstate AS sync USING (key)
        CROSS JOIN LATERAL (
            SELECT 111.2 * sqrt(
                ((new ->> %(latitude)s::text)::float8 - (old ->> %(latitude)s::text)::float8) ^ 2
                + (
                    ((new ->> %(longitude)s::text)::float8 - (old ->> %(longitude)s::text)::float8)
                    * cos(radians((old ->> %(latitude)s::text)::float8))
                ) ^ 2
            ) AS km
        ) AS distance
        WHERE sync.deleted_at_source IS NULL
          AND (%(received_since)s::timestamptz IS NULL OR %(received_since)s <= handbook_received_at(
              sync.last_event_at, sync.row_digest, (SELECT pulled_at FROM handbook_sourcestate WHERE type = %(type)s)
          ))
          AND new -> %(group_by)s::text IS NOT DISTINCT FROM old -> %(group_by)s::text
          -- Without coordinates, equal references are as close as can be told.
          AND coalesce(
              distance.km <= %(max_distance_km)s,
              NOT EXISTS (SELECT FROM unnest(%(reference_fields)s::text[]) AS name WHERE new -> name <> old -> name)
          )
        ORDER BY distance.km, other.key
        LIMIT 1
    ) AS nearest
    WHERE (candidate.run_id = %(run_id)s OR %(run_id)s::bigint IS NULL AND candidate.run_id IS NULL)
      AND candidate.type = %(type)s AND candidate.resolution = 'pending' AND candidate.twin_id IS NULL
)
UPDATE handbook_candidate AS candidate
SET twin_id = twin.key, twin_reason = 'same_name'
FROM twin
WHERE candidate.id = twin.id;
