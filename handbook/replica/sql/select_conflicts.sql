SELECT id, key, kind, event, replaced_digests
FROM handbook_conflict
WHERE status = 'open' AND key = ANY (%(keys)s::text[]);
