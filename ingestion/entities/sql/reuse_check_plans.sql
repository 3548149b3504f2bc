-- At commit, PostgreSQL checks each deleted row's foreign keys. Where many relationships share one record, it would plan
-- every check afresh, which takes twice as long as the check. The one plan that it then makes must use the index.
SELECT set_config('plan_cache_mode', 'force_generic_plan', true), set_config('enable_seqscan', 'off', true);
