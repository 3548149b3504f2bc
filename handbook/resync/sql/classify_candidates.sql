-- The evidence of one list's pending candidates, as of now. The first row that fits decides.
-- `keys` narrows it, unless null.
WITH classified AS (
    SELECT candidate.id,
        CASE
            WHEN sync.deleted_at_source IS NOT NULL THEN 'deleted'
            WHEN sync.last_event_at >= %(window_started_at)s THEN 'sent_since'
            WHEN %(list_finding)s::text IS NOT NULL THEN %(list_finding)s::text
            WHEN candidate.group_exceeds_missing_threshold AND NOT %(count_is_met)s THEN 'country_missing'
            WHEN cardinality(%(child_tag_prefixes)s::text[]) > 0 AND EXISTS (
                SELECT
                FROM (
                    SELECT key, is_archived FROM handbook_entry
                    WHERE tags && ARRAY(
                        SELECT prefix || candidate.external_id FROM unnest(%(child_tag_prefixes)s::text[]) AS prefix
                    )
                    OFFSET 0
                ) AS child
                WHERE NOT child.is_archived AND (
                    (
                        SELECT last_event_at >= %(window_started_at)s AND deleted_at_source IS NULL
                        FROM handbook_syncstate WHERE key = child.key
                    )
                    OR NOT EXISTS (SELECT FROM handbook_candidate WHERE entry_id = child.key AND run_id = %(run_id)s)
                )
            ) THEN 'live_children'
            WHEN %(is_embedded_only)s THEN 'region_of_cities'
            WHEN %(count_is_met)s THEN 'counts_met'
            WHEN candidate.entry_id IN (SELECT unnest(owner_keys) FROM handbook_deadletter WHERE status = 'open')
                THEN 'code_claimed'
            ELSE 'silence'
        END AS finding
    FROM handbook_candidate AS candidate
    JOIN handbook_syncstate AS sync ON sync.key = candidate.entry_id
    WHERE candidate.run_id = %(run_id)s
      AND candidate.type = %(type)s
      AND candidate.resolution = 'pending'
      AND (%(keys)s::text[] IS NULL OR candidate.entry_id = ANY (%(keys)s::text[]))
)
UPDATE handbook_candidate AS candidate
SET finding = classified.finding, recommendation = %(recommendations)s::jsonb ->> classified.finding
FROM classified
WHERE candidate.id = classified.id AND candidate.finding <> classified.finding;
