-- The keys of the list whose events claim a unique value that another entry has.
SELECT entry_key
FROM handbook_deadletter
WHERE event IS NOT NULL AND status = 'open' AND entry_key > %(start)s AND entry_key < %(end)s;
