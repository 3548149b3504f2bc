-- Whether the list has any waiting row, open dead letter or open conflict. Most have none. `min` gets a plain index
-- scan, which unlike the bitmap scan of an EXISTS marks the entries of settled rows, so that later batches skip them.
SELECT (SELECT min(key) IS NOT NULL FROM handbook_waitingevent WHERE key > %(start)s AND key < %(end)s),
    (
        SELECT min(entry_key) IS NOT NULL FROM handbook_deadletter
        WHERE status = 'open' AND entry_key > %(start)s AND entry_key < %(end)s
    ),
    (SELECT min(key) IS NOT NULL FROM handbook_conflict WHERE status = 'open' AND key > %(start)s AND key < %(end)s);
