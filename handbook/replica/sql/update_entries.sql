-- `rows` is a JSON array of whole rows.
UPDATE handbook_entry AS entry
SET is_archived = new.is_archived, replica_version = new.replica_version, state = new.state, name = new.name,
    search_name = new.search_name, search_aliases = new.search_aliases, tags = new.tags
FROM json_populate_recordset(NULL::handbook_entry, %(rows)s::json) AS new
WHERE entry.key = new.key;
