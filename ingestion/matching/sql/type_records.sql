SELECT id, source, key, attributes::text FROM entities_record WHERE entity_type_id = %(entity_type)s;
