-- Only in lists whose lock is free, since a writer that has loaded such a row will update it.
DELETE FROM handbook_syncstate AS sync
WHERE key = ANY (ARRAY(
    SELECT key
    FROM (
        SELECT key FROM handbook_syncstate AS unmatched
        WHERE NOT has_entry
          AND published_version IS NULL
          AND coalesce(greatest(last_event_at, deleted_at_source), '-infinity') < %(cutoff)s
          AND NOT EXISTS (SELECT FROM handbook_waitingevent WHERE key = unmatched.key)
          AND NOT EXISTS (SELECT FROM handbook_deadletter WHERE entry_key = unmatched.key AND status = 'open')
          AND NOT EXISTS (SELECT FROM handbook_conflict WHERE key = unmatched.key AND status = 'open')
        LIMIT 50000
    ) AS expired
    WHERE pg_try_advisory_xact_lock(hashtextextended('refdesk:handbook:list:' || split_part(key, ':', 1), 0))
))
  AND NOT has_entry
  AND coalesce(greatest(last_event_at, deleted_at_source), '-infinity') < %(cutoff)s;
