SELECT tag, entry_id FROM handbook_uniquevalue WHERE tag = ANY (%(tags)s::text[]);
