-- All matching rows of a type that is being deleted. It has no records, and so no members or reviews.
WITH clusters AS (
    DELETE FROM matching_cluster WHERE entity_type_id = %(entity_type)s
), artifacts AS (
    DELETE FROM matching_artifact WHERE entity_type_id = %(entity_type)s
), decisions AS (
    DELETE FROM matching_decision WHERE entity_type_id = %(entity_type)s
)
DELETE FROM matching_matcher WHERE entity_type_id = %(entity_type)s;
