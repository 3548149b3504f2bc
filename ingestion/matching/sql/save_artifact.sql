INSERT INTO matching_artifact (entity_type_id, name, data)
VALUES (%(entity_type)s, %(name)s, %(data)b)
ON CONFLICT (entity_type_id, name) DO UPDATE SET data = excluded.data;
