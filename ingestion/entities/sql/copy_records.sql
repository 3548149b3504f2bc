COPY entities_record (key, label, attributes, digest, entity_type_id, source) FROM STDIN (FORMAT csv);
