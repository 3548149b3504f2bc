SELECT data FROM matching_artifact WHERE entity_type_id = %(entity_type)s AND name = %(name)s;
