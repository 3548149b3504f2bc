-- The pull that is ending did not read these rows. Their keys keep the time of the last one that did.
UPDATE handbook_syncstate
SET last_event_at = handbook_received_at(
        last_event_at, row_digest, (SELECT pulled_at FROM handbook_sourcestate WHERE type = %(type)s)
    ),
    row_digest = NULL
WHERE key > %(start)s AND key <= %(last)s AND last_event_at < %(started_at)s
  AND row_digest IN (SELECT unnest(%(row_digests)s::bigint[]));
