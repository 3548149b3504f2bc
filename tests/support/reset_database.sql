-- Puts back what the migrations left. Deleting a few rows is many times quicker than Django's TRUNCATE of every table.
CREATE SCHEMA seed;

DO $$
DECLARE
    name text;
BEGIN
    FOR name IN
        SELECT tablename FROM pg_tables
        WHERE schemaname = 'public' AND pg_relation_size(format('%I.%I', schemaname, tablename)) > 0
    LOOP
        EXECUTE format('CREATE TABLE seed.%1$I AS TABLE public.%1$I', name);
    END LOOP;
END $$;

CREATE PROCEDURE seed.reset() LANGUAGE plpgsql
SET session_replication_role = replica -- No foreign keys or triggers, so the order of the tables does not matter.
SET lock_timeout = '30s'
SET client_min_messages = warning
AS $$
DECLARE
    name text;
    bytes bigint;
BEGIN
    FOR name, bytes IN
        SELECT tablename, pg_relation_size(format('%I.%I', schemaname, tablename))
        FROM pg_tables WHERE schemaname = 'public'
    LOOP
        IF bytes > 256 * 1024 THEN
            EXECUTE format('TRUNCATE %I CASCADE', name);
        ELSIF bytes > 0 THEN
            EXECUTE format('DELETE FROM %I', name);
        END IF;
    END LOOP;
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'seed'
    LOOP
        EXECUTE format('INSERT INTO public.%1$I TABLE seed.%1$I', name);
    END LOOP;
END $$;
