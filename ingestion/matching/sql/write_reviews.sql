-- Replaces a type's queue. A pair that stays keeps its id, so the page that a reviewer has open stays valid.
WITH new_reviews AS (
    SELECT * FROM json_to_recordset(%(reviews)s::json)
        AS pair (left_id bigint, right_id bigint, probability double precision, prior double precision, evidence jsonb)
), deleted AS (
    DELETE FROM matching_review AS review
    WHERE entity_type_id = %(entity_type)s AND (left_id, right_id) IN (
        SELECT left_id, right_id FROM matching_review EXCEPT SELECT left_id, right_id FROM new_reviews
    )
)
INSERT INTO matching_review AS review (entity_type_id, left_id, right_id, probability, prior, evidence)
SELECT %(entity_type)s, * FROM new_reviews
ON CONFLICT (left_id, right_id) DO UPDATE
SET (probability, prior, evidence) = (excluded.probability, excluded.prior, excluded.evidence)
WHERE (review.probability, review.prior, review.evidence) <> (excluded.probability, excluded.prior, excluded.evidence);
