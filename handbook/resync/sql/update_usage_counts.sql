-- `counts` is a JSON object with the usage of each id that was counted.
UPDATE handbook_candidate AS candidate
SET usage_count = counted.value::bigint
FROM json_each_text(%(counts)s::json) AS counted
WHERE candidate.entry_id = %(type)s::text || ':' || counted.key AND candidate.resolution = 'pending'
  AND candidate.usage_count IS DISTINCT FROM counted.value::bigint;
