-- What a downstream service has read, in the order of reading.
CREATE TEMPORARY TABLE topic_copy (
    position bigint GENERATED ALWAYS AS IDENTITY,
    key text COLLATE "C",
    value bytea
) ON COMMIT DROP;
