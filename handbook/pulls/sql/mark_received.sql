UPDATE handbook_syncstate SET last_event_at = %(now)s WHERE key = ANY (%(keys)s::text[]);
