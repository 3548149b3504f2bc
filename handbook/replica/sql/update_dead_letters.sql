-- `rows` is a JSON array with these columns.
UPDATE handbook_deadletter AS dead_letter
SET entry_key = new.entry_key, version = new.version, reason_code = new.reason_code, reason = new.reason,
    owner_keys = new.owner_keys, event = new.event, status = new.status, closed_at = new.closed_at,
    closed_by_id = CASE WHEN new.status <> 'open' THEN dead_letter.closed_by_id END
FROM json_populate_recordset(NULL::handbook_deadletter, %(rows)s::json) AS new
WHERE dead_letter.id = new.id;
