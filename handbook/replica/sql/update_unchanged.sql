-- Advance the sync state of each key whose event has the stored digest and is certainly later.
-- Returns the numbers of those events, from 1, and how many are the first of their key in the window.
WITH updated AS (
    UPDATE handbook_syncstate AS sync
    SET stream = event.stream,
        message_time = event.message_time,
        arrival = event.arrival,
        last_event_id = event.event_id,
        row_digest = coalesce(event.row_digest, sync.row_digest),
        previous_event_at = sync.last_event_at,
        last_event_at = coalesce(%(received_at)s::timestamptz, sync.last_event_at)
    FROM unnest(
        %(keys)s::text[], %(digests)s::bigint[], %(streams)s::bigint[], %(message_times)s::bigint[],
        %(arrivals)s::bigint[], %(event_ids)s::text[], %(row_digests)s::bigint[]
    ) WITH ORDINALITY AS event (key, digest, stream, message_time, arrival, event_id, row_digest, number)
    WHERE sync.key = event.key
      AND sync.digest = event.digest
      AND event.arrival > sync.arrival
      AND (sync.stream = event.stream OR event.message_time >= sync.message_time)
    RETURNING event.number, sync.previous_event_at
)
SELECT coalesce(array_agg(number), '{}'),
    count(*) FILTER (WHERE coalesce(previous_event_at, '-infinity') < %(window_started_at)s::timestamptz)
FROM updated;
