-- One list's changes in the order of their commits, each with its time in microseconds.
SELECT id, (extract(epoch FROM occurred_at) * 1000000)::bigint, state
FROM handbook_change
WHERE id > %(after)s AND id <= %(until)s AND entry_id > %(start)s AND entry_id < %(end)s
ORDER BY id
LIMIT %(limit)s;
