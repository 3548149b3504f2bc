-- Each entry beside its key's last message. An entry that changed after `last_change_id` cannot be compared yet.
SELECT key, entry.state, last_message.value
FROM (SELECT key, state FROM handbook_entry WHERE type = %(type)s) AS entry
FULL JOIN (SELECT DISTINCT ON (key) key, value FROM topic_copy ORDER BY key, position DESC) AS last_message USING (key)
WHERE key NOT IN (SELECT entry_id FROM handbook_change WHERE id > %(last_change_id)s);
