-- The newest states of the next `limit` entries, a line each, and the last of their keys. `as_of` may be null.
-- One value for a page takes under half the time of one row for each state.
SELECT max(entry_id), string_agg(state, E'\n' ORDER BY entry_id)
FROM (
    SELECT DISTINCT ON (entry_id) entry_id, state
    FROM handbook_change
    WHERE entry_id > %(start)s AND entry_id < %(end)s AND id <= %(change_id)s
      AND occurred_at <= coalesce(%(as_of)s::timestamptz, 'infinity')
    ORDER BY entry_id, id DESC
    LIMIT %(limit)s
) AS page;
