-- Keys go and come one a line, which costs far less than arrays or rows. The subquery hides how many there are: the
-- planner would otherwise scan the whole table for each batch.
SELECT string_agg(key, E'\n'), string_agg(digest::text, E'\n')
FROM entities_record
WHERE entity_type_id = %(entity_type)s AND source = %(source)s
  AND key = ANY ((SELECT string_to_array(%(keys)s, E'\n'))::text[])
HAVING count(*) > 0;
