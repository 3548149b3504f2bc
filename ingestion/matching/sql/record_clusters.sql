-- Each record's id and its cluster's, or 0, packed into one value.
SELECT string_agg(int8send(record.id) || int8send(coalesce(member.cluster_id, 0)), ''::bytea)
FROM entities_record AS record
LEFT JOIN matching_member AS member ON member.record_id = record.id
WHERE record.entity_type_id = %(entity_type)s;
