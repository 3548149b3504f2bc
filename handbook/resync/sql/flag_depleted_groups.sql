-- The groups of which over 10 percent, and at least 10, of the unarchived entries are candidates.
WITH missing AS (
    SELECT group_value, count(*) AS candidate_count
    FROM handbook_candidate
    WHERE run_id = %(run_id)s AND type = %(type)s AND group_value IS NOT NULL
    GROUP BY group_value
    HAVING count(*) >= 10
), live AS (
    SELECT state::json ->> %(group_by)s::text AS group_value, count(*) AS entry_count
    FROM handbook_entry
    WHERE type = %(type)s AND NOT is_archived AND EXISTS (SELECT FROM missing)
      AND (%(tag_prefix)s::text IS NULL OR tags && ARRAY(SELECT %(tag_prefix)s::text || group_value FROM missing))
    GROUP BY 1
)
UPDATE handbook_candidate
SET group_exceeds_missing_threshold = true
WHERE run_id = %(run_id)s AND type = %(type)s AND group_value = ANY (ARRAY(
    SELECT group_value FROM missing JOIN live USING (group_value) WHERE candidate_count * 10 > entry_count
));
