-- Suppliers leave out a warehouse that has sold out. Remove those that a whole pass did not mention.
UPDATE sweeps_offer AS offer
SET stock = offer.stock - stale.warehouses, stock_seen = offer.stock_seen - stale.warehouses
FROM (
    SELECT id, array_agg(seen.key) AS warehouses
    FROM sweeps_offer, jsonb_each(stock_seen) AS seen
    WHERE source_id = %(source_id)s AND customer = %(customer)s AND delisted_at IS NULL
      AND (%(skus)s::text[] IS NULL OR sku = ANY (%(skus)s))
      AND sku <> ALL (%(skipped_skus)s::text[])
      -- Skips offers with no stale warehouse eight times as fast as expanding them would.
      AND jsonb_path_exists(stock_seen, '$.* ? (@ < $cutoff)', (SELECT jsonb_build_object('cutoff', %(cutoff)s)))
      AND seen.value::float8 < %(cutoff)s
      AND seen.key <> ALL (%(kept_warehouses)s::text[])
    GROUP BY id
) AS stale
WHERE offer.id = stale.id;
