-- Make candidates of one list's unarchived entries. For a run: those that the source has deleted, or did not send
-- during the window. For the queue of deletes, where `run_id` is null: those with these keys.
-- A scheduled run leaves out an entry that was kept against proof, until the source says something about it again.
-- A repeat adds none twice and keeps decisions.
WITH missing AS (
    SELECT entry.*, received_at, entry.state::json ->> %(group_by)s::text AS group_value
    FROM handbook_syncstate AS sync
    JOIN handbook_entry AS entry USING (key)
    CROSS JOIN LATERAL (
        SELECT handbook_received_at(
            last_event_at, row_digest, (SELECT pulled_at FROM handbook_sourcestate WHERE type = %(type)s)
        ) AS received_at
    ) AS receipt
    WHERE NOT entry.is_archived AND CASE
        WHEN %(run_id)s::bigint IS NULL THEN sync.key = ANY (%(keys)s::text[])
        ELSE sync.key > %(start)s AND sync.key < %(end)s AND (
            sync.deleted_at_source IS NOT NULL
            OR coalesce(received_at, '-infinity') < %(window_started_at)s::timestamptz
        ) AND NOT (%(is_scheduled)s AND EXISTS (
            SELECT FROM handbook_candidate AS earlier
            WHERE earlier.entry_id = sync.key AND earlier.resolution = 'kept'
              AND earlier.finding = ANY (%(proven_findings)s::text[])
              AND earlier.created_at >= greatest(received_at, sync.deleted_at_source, '-infinity')
        ))
    END
)
INSERT INTO handbook_candidate (
    run_id, entry_id, type, external_id, name, search_name, group_value, group_name, last_event_at, created_at,
    group_exceeds_missing_threshold, finding, recommendation, resolution, reason
)
SELECT %(run_id)s, key, type, external_id, name, search_name, group_value,
    coalesce((SELECT name FROM handbook_entry WHERE key = %(group_list)s::text || ':' || group_value), group_value),
    received_at, %(now)s, false, %(finding)s, %(recommendation)s, 'pending', ''
FROM missing
ORDER BY group_value COLLATE "C", search_name, key
ON CONFLICT DO NOTHING;
