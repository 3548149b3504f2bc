-- The keys of one list that the source has sent and not deleted, whether or not they have an entry.
SELECT key FROM handbook_syncstate
WHERE key > %(start)s AND key < %(end)s AND deleted_at_source IS NULL
ORDER BY key;
