-- Copy the name and listing state from the system's offer to each customer offer that no customer catalog lists.
UPDATE sweeps_offer AS own
SET name = coalesce(shared.name, own.name), delisted_at = shared.delisted_at
FROM sweeps_offer AS shared
WHERE own.source_id = %(source_id)s AND own.customer <> '' AND own.listed_at IS NULL
  AND (%(skus)s::text[] IS NULL OR own.sku = ANY (%(skus)s))
  AND (shared.source_id, shared.sku, shared.customer) = (own.source_id, own.sku, '')
  AND (own.name, own.delisted_at) IS DISTINCT FROM (coalesce(shared.name, own.name), shared.delisted_at);
