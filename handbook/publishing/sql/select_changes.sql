-- Changes in the order of their commits, each with its list, its entry's id and its time in microseconds.
SELECT id, split_part(entry_id, ':', 1), substr(entry_id, strpos(entry_id, ':') + 1),
    (extract(epoch FROM occurred_at) * 1000000)::bigint, state
FROM handbook_change
WHERE id > %(after)s
ORDER BY id
LIMIT %(limit)s;
