"""The steps of the three job kinds. Each commits on its own, and the chunks of one phase can run on different workers.

match_index       start_index
match_run         start_scoring, then classify. If there are more pairs than fit in one chunk, start_scoring adds
                  compare_pairs (a chunk for each field and range of pairs) and score_pairs
match_reclassify  classify

A step that finds its input outdated or deleted plans that work again, so a job can be retried at any later time.
"""
