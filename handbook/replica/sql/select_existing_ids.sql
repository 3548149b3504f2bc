SELECT external_id FROM handbook_entry WHERE key = ANY (%(keys)s::text[]);
