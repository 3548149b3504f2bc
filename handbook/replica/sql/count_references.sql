-- By id, the number of other live entries that have it in one reference field. Each id is one probe of the tag index.
SELECT id, referring.entry_count
FROM unnest(%(ids)s::text[]) AS id
CROSS JOIN LATERAL (
    SELECT count(*) AS entry_count
    FROM handbook_entry
    WHERE tags @> ARRAY[%(tag_prefix)s::text || id] AND NOT is_archived AND key <> %(key_prefix)s::text || id
      AND key NOT IN (SELECT unnest(%(excluded_keys)s::text[]))
) AS referring
WHERE referring.entry_count > 0;
