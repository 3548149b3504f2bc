-- The next `limit` listed keys: the last of them, all with a NUL between them, and each one's two digests.
-- An event's digest is 0 where repeating the row could have an effect.
SELECT max(key), string_agg(convert_to(key, 'UTF8'), '\x00'::bytea),
    string_agg(int8send(row_digest) || int8send(coalesce(digest, 0)), ''::bytea)
FROM (
    SELECT key, row_digest, digest
    FROM handbook_syncstate
    WHERE key > %(start)s AND key < %(end)s AND row_digest IS NOT NULL
    ORDER BY key
    LIMIT %(limit)s
) AS page;
