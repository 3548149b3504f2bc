from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from core.tables import duplicate_keys, hash_index

rows = st.tuples(st.sampled_from("abcdefghijkl"), st.integers(-(2**63), 2**63 - 1))


@given(st.lists(st.lists(rows, min_size=1, max_size=8), max_size=8))
def test_each_row_maps_to_its_keys_first_row_however_the_file_is_batched_and_spilled(batches):
    firsts, number = {}, 0
    with TemporaryDirectory() as directory, patch.object(hash_index, "MAX_ENTRIES_IN_MEMORY", 3):
        first_rows = duplicate_keys.DuplicateKeyIndex(Path(directory))
        for batch in batches:
            numbered = [(row, key, digest) for row, (key, digest) in enumerate(batch, number)]
            number += len(batch)
            frame = pl.DataFrame(numbered, {"row": pl.Int64, "key": pl.String, "digest": pl.Int64}, orient="row")
            expected = [firsts.setdefault(key, (row, digest)) for row, key, digest in numbered]
            assert first_rows.find_first_rows(*frame).rows() == expected
