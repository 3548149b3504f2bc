-- Only `waiting_by_parent` has this order. Ordered by id alone, the plan may read the whole table.
SELECT type, key, parent_key, id
FROM handbook_waitingevent
WHERE parent_key = ANY (%(parent_keys)s::text[]) AND (%(type)s::text IS NULL OR type = %(type)s)
  AND (parent_key, id) > (%(last_parent_key)s::text, %(last_id)s::bigint)
ORDER BY parent_key, id
LIMIT %(limit)s;
