-- A batch touches few of a table's rows. While a table grows, its statistics lag and would suggest reading all of it.
SELECT set_config('enable_seqscan', %(value)s, true), set_config('enable_hashjoin', %(value)s, true),
    set_config('enable_mergejoin', %(value)s, true);
