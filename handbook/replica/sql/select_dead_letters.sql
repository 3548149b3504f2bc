SELECT id, entry_key, arrival, version, reason_code, reason, owner_keys, event
FROM handbook_deadletter
WHERE status = 'open' AND entry_key = ANY (%(keys)s::text[])
ORDER BY arrival;
