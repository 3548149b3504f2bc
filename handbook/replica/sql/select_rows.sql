-- The sync state of these keys of one list, and the state of those that have an entry.
SELECT sync.key, (SELECT state FROM handbook_entry WHERE key = sync.key) AS state, published_version, digest, row_digest,
    source_version, version_was_reset, stream, message_time, arrival, last_event_id, appeared_at, archived_at,
    follows_delete, deleted_at_source,
    handbook_received_at(
        last_event_at, row_digest, (SELECT pulled_at FROM handbook_sourcestate WHERE type = %(type)s)
    ) AS last_event_at
FROM handbook_syncstate AS sync
WHERE sync.key = ANY (%(keys)s::text[]);
