-- The latest changes of each of these entries, oldest first.
SELECT key, change.state, change.source_version, change.previous_source_version, change.note
FROM unnest(%(keys)s::text[]) AS key,
    LATERAL (SELECT * FROM handbook_change WHERE entry_id = key ORDER BY id DESC LIMIT %(limit)s) AS change
ORDER BY change.id;
