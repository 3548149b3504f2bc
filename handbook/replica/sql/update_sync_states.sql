-- `rows` is a JSON array of whole rows.
UPDATE handbook_syncstate AS sync
SET has_entry = new.has_entry, digest = new.digest, row_digest = new.row_digest, source_version = new.source_version,
    version_was_reset = new.version_was_reset, stream = new.stream, message_time = new.message_time,
    arrival = new.arrival, last_event_id = new.last_event_id, last_event_at = new.last_event_at,
    appeared_at = new.appeared_at, archived_at = new.archived_at, follows_delete = new.follows_delete,
    deleted_at_source = new.deleted_at_source, published_version = new.published_version
FROM json_populate_recordset(NULL::handbook_syncstate, %(rows)s::json) AS new
WHERE sync.key = new.key;
