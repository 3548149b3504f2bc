-- The list's entries that have a value in this field.
SELECT count(*) FROM handbook_entry WHERE type = %(type)s AND state::json ->> %(field)s::text IS NOT NULL;
