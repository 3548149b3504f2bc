-- For each reference tag, the keys of the first live entries that have it, by name.
SELECT tag, referring.key
FROM unnest(%(tags)s::text[]) AS tag
CROSS JOIN LATERAL (
    SELECT key, search_name FROM handbook_entry WHERE tags @> ARRAY[tag] AND NOT is_archived
    ORDER BY search_name
    LIMIT %(limit)s
) AS referring
ORDER BY referring.search_name;
