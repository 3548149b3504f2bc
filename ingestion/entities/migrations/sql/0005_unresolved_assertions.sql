-- Keep entities_unresolvedassertion equal to the assertions that have no relationship, whichever statement writes them.
-- The function caches its plans, and one that was made while a table was small would read all of it ever after.
CREATE FUNCTION entities_track_unresolved() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    CASE TG_TABLE_NAME || ' ' || TG_OP
    WHEN 'entities_assertion INSERT' THEN
        INSERT INTO entities_unresolvedassertion SELECT id FROM changed;
    WHEN 'entities_assertion DELETE' THEN
        DELETE FROM entities_unresolvedassertion WHERE assertion_id = ANY (ARRAY(SELECT id FROM changed));
    WHEN 'entities_relationship INSERT' THEN
        DELETE FROM entities_unresolvedassertion WHERE assertion_id = ANY (ARRAY(SELECT assertion_id FROM changed));
    WHEN 'entities_relationship DELETE' THEN
        INSERT INTO entities_unresolvedassertion
        SELECT id FROM entities_assertion WHERE id = ANY (ARRAY(SELECT assertion_id FROM changed));
    END CASE;
    RETURN NULL;
END $$;

CREATE TRIGGER track_inserts AFTER INSERT ON entities_assertion REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION entities_track_unresolved();
CREATE TRIGGER track_deletes AFTER DELETE ON entities_assertion REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION entities_track_unresolved();
CREATE TRIGGER track_inserts AFTER INSERT ON entities_relationship REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION entities_track_unresolved();
CREATE TRIGGER track_deletes AFTER DELETE ON entities_relationship REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION entities_track_unresolved();

INSERT INTO entities_unresolvedassertion
SELECT id FROM entities_assertion AS assertion
WHERE NOT EXISTS (SELECT FROM entities_relationship WHERE assertion_id = assertion.id);
