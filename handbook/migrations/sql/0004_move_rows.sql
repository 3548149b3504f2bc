SET CONSTRAINTS ALL IMMEDIATE;
ALTER TABLE handbook_syncstate SET (fillfactor = 50);

-- Django adds a pattern index beside each text key. Under the C collation, the key's own index does the same.
DO $$
DECLARE
    name text;
BEGIN
    FOR name IN
        SELECT indexname FROM pg_indexes
        WHERE schemaname = current_schema() AND indexname LIKE '%\_like'
          AND tablename IN ('handbook_entry', 'handbook_syncstate', 'handbook_uniquevalue')
    LOOP
        EXECUTE format('DROP INDEX %I', name);
    END LOOP;
END $$;

-- An entry's state is that of its last change, byte for byte.
UPDATE handbook_entry AS entry
SET state = (SELECT state FROM handbook_change WHERE entry_id = entry.key ORDER BY id DESC LIMIT 1),
    tags = array_remove(ARRAY[
        type || '.country_id=' || country_id, type || '.region_id=' || region_id, type || '.code=' || code,
        type || '.alpha2=' || alpha2, type || '.alpha3=' || alpha3, type || '.numeric=' || "numeric"
    ], NULL);

INSERT INTO handbook_uniquevalue (tag, entry_id)
SELECT unnest(tags), key FROM handbook_entry WHERE type IN ('country', 'currency', 'language') AND NOT is_archived;

-- A message time that was in the future on arrival becomes unknown. A delete is the last thing said about its key.
INSERT INTO handbook_syncstate (
    key, has_entry, source_version, message_time, arrival, last_event_id, last_event_at, archived_at,
    follows_delete, deleted_at_source
)
SELECT key, true, source_version,
    CASE WHEN deleted_at_source IS NULL AND message_time <= arrival / 1000 THEN message_time END,
    coalesce((extract(epoch FROM deleted_at_source) * 1000000)::bigint, arrival), last_event_id, last_event_at,
    CASE WHEN is_archived THEN (
        SELECT max(occurred_at) FROM handbook_change WHERE entry_id = key AND cause = 'archived'
    ) END,
    deleted_at_source IS NOT NULL, deleted_at_source
FROM handbook_entry
UNION ALL
SELECT key, false, NULL, NULL, coalesce((extract(epoch FROM deleted_at_source) * 1000000)::bigint, 0), NULL,
    last_event_at, NULL, deleted_at_source IS NOT NULL, deleted_at_source
FROM handbook_straymark;

-- A key now has one waiting row, its newest event. The rows dropped here are those that a later message supersedes.
WITH waiting AS (
    SELECT id, key, (event::json ->> 'version')::bigint AS version, (event::json ->> 'arrival')::bigint AS arrival
    FROM handbook_waitingevent
), newest AS (
    SELECT DISTINCT ON (key) *
    FROM (SELECT *, bool_and(version IS NOT NULL) OVER (PARTITION BY key) AS has_versions FROM waiting) AS event
    ORDER BY key, CASE WHEN has_versions THEN version END DESC, arrival DESC
)
DELETE FROM handbook_waitingevent AS stored
WHERE NOT EXISTS (
    SELECT FROM newest LEFT JOIN handbook_syncstate AS sync USING (key)
    WHERE newest.id = stored.id AND CASE
        WHEN sync.follows_delete THEN false
        WHEN newest.version <> sync.source_version THEN newest.version > sync.source_version
        ELSE newest.arrival > coalesce(sync.arrival, 0)
    END
);

UPDATE handbook_deadletter
SET is_published = id <= (SELECT dead_letter_id FROM handbook_publisherstate),
    message_time = CASE WHEN message_time <= arrival / 1000 THEN message_time END;

UPDATE handbook_candidate AS candidate
SET group_value = country.external_id, group_name = country.name
FROM handbook_entry AS country
WHERE country.key = candidate.country_id;

UPDATE handbook_candidate SET resolution = 'withdrawn', decision_id = NULL
WHERE resolution = 'pending' AND run_id IN (SELECT id FROM handbook_resyncrun WHERE status = 'cancelled');

-- When a count was recorded is not known, so it keeps the meaning that it had.
UPDATE handbook_runprogress SET new_when_counted = new WHERE source_count IS NOT NULL;

-- Deletes that nobody has decided join the queue.
INSERT INTO handbook_candidate (
    entry_id, type, external_id, name, group_value, group_name, last_event_at, created_at,
    group_exceeds_missing_threshold, finding, recommendation, resolution, reason
)
SELECT entry.key, entry.type, entry.external_id, entry.name, entry.country_id, country.name, entry.last_event_at,
    entry.deleted_at_source, false, 'deleted', 'archive', 'pending', ''
FROM handbook_entry AS entry
LEFT JOIN handbook_entry AS country ON country.key = 'country:' || entry.country_id
WHERE entry.deleted_at_source IS NOT NULL AND NOT entry.is_archived
  AND NOT EXISTS (SELECT FROM handbook_candidate WHERE entry_id = entry.key AND resolved_at > entry.deleted_at_source)
  AND NOT EXISTS (
      SELECT FROM handbook_change
      WHERE entry_id = entry.key AND cause = 'restored' AND occurred_at > entry.deleted_at_source
  )
ORDER BY entry.key;

UPDATE handbook_liststate SET has_unassessed_deletes = true;
