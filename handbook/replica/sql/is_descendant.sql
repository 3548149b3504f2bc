-- Whether an entry is below a given one. UNION drops repeats, so a cycle ends the recursion.
-- As an array, the descendants are fetched by key. With IN, the planner would read the whole list to join them.
handbook_entry.key = ANY (ARRAY(
    WITH RECURSIVE descendant (key, external_id) AS (
        SELECT %s::text COLLATE "C", %s::text COLLATE "C"
        UNION
        SELECT child.key, child.external_id
        FROM descendant, LATERAL (
            SELECT key, external_id FROM handbook_entry
            WHERE tags && ARRAY(SELECT prefix || descendant.external_id FROM unnest(%s::text[]) AS prefix)
            OFFSET 0
        ) AS child
    )
    SELECT key FROM descendant OFFSET 1
))
