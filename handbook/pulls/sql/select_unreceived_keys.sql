-- Of the entries that have had no message since `started_at`: one row with no key that counts those that are listed,
-- and a row for each of the others.
SELECT CASE WHEN row_digest IS NULL THEN key END, count(row_digest)
FROM handbook_syncstate
WHERE key > %(start)s AND key < %(end)s AND has_entry AND NOT follows_delete AND last_event_at < %(started_at)s
GROUP BY 1;
