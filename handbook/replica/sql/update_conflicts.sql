-- `rows` is a JSON array with these columns.
UPDATE handbook_conflict AS conflict
SET name = new.name, kind = new.kind, event = new.event, replaced_digests = new.replaced_digests, status = new.status,
    closed_at = new.closed_at
FROM json_populate_recordset(NULL::handbook_conflict, %(rows)s::json) AS new
WHERE conflict.id = new.id;
