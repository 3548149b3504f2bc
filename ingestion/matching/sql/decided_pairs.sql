-- The ids of the two records of each decision, where both exist.
SELECT left_record.id, right_record.id
FROM matching_decision AS decision
JOIN entities_record AS left_record
  ON (left_record.entity_type_id, left_record.source, left_record.key)
   = (decision.entity_type_id, decision.left_source, decision.left_key)
JOIN entities_record AS right_record
  ON (right_record.entity_type_id, right_record.source, right_record.key)
   = (decision.entity_type_id, decision.right_source, decision.right_key)
WHERE decision.entity_type_id = %(entity_type)s AND decision.verdict = %(verdict)s;
