-- Merge observations into offers. What an observation leaves out stays as it is, and stock merges by warehouse.
INSERT INTO sweeps_offer AS offer (
    source_id, sku, scope, customer, owner_id, name, price, currency, stock, stock_seen, attributes,
    observed_at, priced_at, listed_at
)
SELECT
    %(source_id)s, sku, %(scope)s, %(customer)s, coalesce(%(primary_id)s, key_id), name, price, currency,
    coalesce(stock, '{}'), coalesce(stock_seen, '{}'), coalesce(attributes, '{}'),
    to_timestamp(at),
    CASE WHEN price IS NOT NULL THEN to_timestamp(at) END,
    CASE WHEN %(listed)s THEN to_timestamp(at) END
FROM jsonb_to_recordset(%(rows)s::jsonb) AS seen (
    sku text, key_id bigint, at float8, name text, price numeric, currency text,
    stock jsonb, stock_seen jsonb, attributes jsonb
)
ON CONFLICT (source_id, sku, customer) DO UPDATE SET
    owner_id = excluded.owner_id,
    name = coalesce(excluded.name, offer.name),
    -- A sweep may store a price some time after fetching it, when a refresh has already stored a newer one.
    price = CASE WHEN excluded.priced_at >= coalesce(offer.priced_at, '-infinity')
        THEN excluded.price ELSE offer.price END,
    currency = CASE WHEN excluded.priced_at >= coalesce(offer.priced_at, '-infinity')
        THEN excluded.currency ELSE offer.currency END,
    priced_at = greatest(offer.priced_at, excluded.priced_at),
    stock = offer.stock || excluded.stock,
    stock_seen = offer.stock_seen || excluded.stock_seen,
    attributes = offer.attributes || excluded.attributes,
    observed_at = greatest(offer.observed_at, excluded.observed_at),
    listed_at = greatest(offer.listed_at, excluded.listed_at),
    delisted_at = CASE WHEN NOT %(listed)s THEN offer.delisted_at END;
