"""Splink on DuckDB matches people read from PostgreSQL, writes the clusters back, and prints the seconds taken.

python matching_splink.py DATABASE_URL ENTITY_TYPE GIVEN_NAME SURNAME BORN POSTCODE PLACE OTHER

The last six name the attributes. The model has the shape of Splink's own example for people. Training skips term
frequencies and only the columns needed are kept, as its performance guide advises.
"""

import sys
import tempfile
import time
from pathlib import Path

import duckdb
import psycopg
import splink.comparison_library as compare
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

COLUMNS = ("given", "surname", "born", "postcode", "place", "other")
AREA = "substr(postcode, 1, 3)"
SETTINGS = SettingsCreator(
    link_type="dedupe_only",
    blocking_rules_to_generate_predictions=[
        block_on("substr(given, 1, 3)", "substr(surname, 1, 4)"),
        block_on("substr(given, 1, 2)", "substr(surname, 1, 2)", "substr(born, 1, 4)"),
        *(block_on("born", column) for column in ("given", "surname", "place")),
        *(block_on("postcode", column) for column in ("given", "surname")),
        *(block_on(AREA, column) for column in ("born", "given", "surname")),
    ],
    comparisons=[
        compare.ForenameSurnameComparison("given", "surname", forename_surname_concat_col_name="full_name"),
        compare.DateOfBirthComparison("born", input_is_string=True),
        compare.PostcodeComparison("postcode"),
        compare.ExactMatch("place").configure(term_frequency_adjustments=True),
        compare.ExactMatch("other").configure(term_frequency_adjustments=True),
    ],
    retain_matching_columns=False,
)


def main(url: str, entity_type: str, *attributes: str) -> None:
    started = time.perf_counter()
    with psycopg.connect(url) as postgres, tempfile.TemporaryDirectory() as directory:
        file, duck = Path(directory, "rows.csv"), duckdb.connect()
        values = ", ".join(
            f"attributes ->> '{name}' AS {column}" for name, column in zip(attributes, COLUMNS, strict=True)
        )
        query = f"SELECT id AS unique_id, {values} FROM entities_record WHERE entity_type_id = {int(entity_type)}"
        with postgres.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)") as copy:
            file.write_bytes(b"".join(copy))
        duck.execute(
            "CREATE TABLE people AS SELECT * REPLACE (unique_id::bigint AS unique_id),"
            f" given || ' ' || surname AS full_name FROM read_csv('{file}', all_varchar = true)"
        )

        linker = Linker(DuckDBAPI(duck).register("people"), SETTINGS, log_level="ERROR")
        deterministic_rules = [block_on("given", "surname", "born"), block_on("born", "postcode")]
        linker.training.estimate_probability_two_random_records_match(deterministic_rules, recall=0.6)
        linker.training.estimate_u_using_random_sampling(max_pairs=1e6)
        for rule in block_on("given", "surname"), block_on("born"):
            linker.training.estimate_parameters_using_expectation_maximisation(
                rule, estimate_without_term_frequencies=True
            )
        pairs = linker.inference.predict(threshold_match_probability=0.2)
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, threshold_match_probability=0.9)

        clusters.as_duckdbpyrelation().select("unique_id, cluster_id").write_csv(str(file), header=False)
        postgres.execute("DROP TABLE IF EXISTS baseline_member")
        postgres.execute("CREATE TABLE baseline_member (record_id bigint PRIMARY KEY, cluster_id bigint NOT NULL)")
        postgres.execute("CREATE INDEX ON baseline_member (cluster_id)")
        with postgres.cursor().copy("COPY baseline_member FROM STDIN (FORMAT csv)") as copy:
            copy.write(file.read_bytes())
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
