SELECT key, parent_key, since, event FROM handbook_waitingevent WHERE key = ANY (%(keys)s::text[]);
