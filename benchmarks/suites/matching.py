"""Matching: accuracy on labelled sets, speed against Splink, and memory at 500,000 records.

`--data` names a directory with a subdirectory for each set, holding `records.csv` (`record_id`, `source` and the
fields) and `truth.csv` (`record_id`, `entity_id`). Refdesk is given only the attributes' kinds and `unique_sources`.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import orjson
import polars as pl
from django.db import connection

from benchmarks.entities import load_records, recompute
from benchmarks.harness import (
    BASELINES_DIRECTORY,
    BenchmarkContext,
    BenchmarkResult,
    check_equal,
    create_baseline_environment,
    track_peak_memory,
)
from ingestion.entities.models import get_entity_type
from sandbox.synthetic_records import PERSON, compute_pairwise_f1, generate_people

SPLINK = ("splink==5.0.0", "duckdb==2.0.1", "psycopg[binary]")


@dataclass(frozen=True)
class LabelledSet:
    # The minimum pairwise F1.
    target: float
    kinds: Mapping[str, str]
    unique_sources: bool = False


# The dates of birth are identifiers, because these sets corrupt some into dates that a load would reject.
SETS = {
    "febrl3": LabelledSet(
        0.995,
        dict.fromkeys(["given_name", "surname", "suburb"], "name")
        | dict.fromkeys(["street_number", "postcode", "date_of_birth", "soc_sec_id"], "identifier")
        | {"address_1": "text", "address_2": "text", "state": "category"},
    ),
    "historical_50k": LabelledSet(
        0.94,
        dict.fromkeys(["full_name", "first_and_surname", "first_name", "surname", "birth_place"], "name")
        | {"dob": "identifier", "postcode_fake": "identifier", "gender": "category", "occupation": "category"},
    ),
    "dblp_acm": LabelledSet(0.99, {"title": "text", "authors": "text", "venue": "name", "year": "number"}, True),
    "abt_buy": LabelledSet(0.97, {"name": "text", "description": "text", "price": "number"}, True),
    "amazon_google": LabelledSet(0.6, {"title": "text", "description": "text", "manufacturer": "name"}, True),
}


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    if not bench.data_directory:
        print("  No --data: skipping the labelled sets.", file=sys.stderr)
    with bench.start_process("worker", "jobs") as worker:
        for name, labelled in SETS.items():
            is_timed = name == "historical_50k" and bench.is_selected(f"speed_{name}")
            if bench.data_directory and (is_timed or bench.is_selected(f"f1_{name}")):
                records, truth = (
                    pl.read_csv(bench.data_directory / name / file, infer_schema=False)
                    for file in ("records.csv", "truth.csv")
                )
                records = records.join(truth, on="record_id")
                load_records(bench, name, records, labelled.kinds, labelled.unique_sources)
                bench.run_command("job", "match_run", "--type", name)
                yield BenchmarkResult(
                    f"f1_{name}", _measure_f1(bench, name, records), labelled.target, f"{len(records):,} records"
                )
                if is_timed:
                    yield _compare_with_splink(
                        bench, name, records, "first_name surname dob postcode_fake birth_place occupation"
                    )
        if bench.is_selected("speed_people"):
            records = pl.DataFrame(generate_people(bench.scale_count(200_000), seed=1))
            load_records(bench, "people", records, PERSON)
            _time_first_run("people")
            yield _compare_with_splink(bench, "people", records, "given_name surname born postcode town street")
        if bench.is_selected("megabytes_500k"):
            yield _measure_memory(bench, worker.pid)


def _measure_f1(bench: BenchmarkContext, name: str, records: pl.DataFrame) -> float:
    lines = map(orjson.loads, bench.run_command("entities", "export", name).split("\n")[:-1])
    return _compute_f1({line["key"]: line["cluster_id"] for line in lines}, records)


def _compute_f1(clusters: Mapping[str, int | None], records: pl.DataFrame) -> float:
    check_equal("records with a cluster", sum(id is not None for id in clusters.values()), len(records))
    return compute_pairwise_f1([clusters[key] for key in records["record_id"]], records["entity_id"].to_list())


def _time_first_run(name: str) -> float:
    """Return the seconds from submitting a first run, with no index and no clusters, to its end."""
    with connection.cursor() as cursor:
        cursor.execute(
            "TRUNCATE matching_matcher, matching_artifact, matching_cluster, matching_member, matching_review"
        )
        cursor.execute("CHECKPOINT")
    return recompute("match_run", name)


def _compare_with_splink(bench: BenchmarkContext, name: str, records: pl.DataFrame, attributes: str) -> BenchmarkResult:
    script, url = BASELINES_DIRECTORY / "matching_splink.py", os.environ["DATABASE_URL"]
    command = [
        str(create_baseline_environment(*SPLINK)),
        str(script),
        url,
        str(get_entity_type(name).pk),
        *attributes.split(),
    ]
    our_label, their_label = f"Refdesk on {name}", f"Splink on {name}"
    for _ in range(bench.rounds):
        bench.record_time(our_label, _time_first_run(name))
        bench.record_time(their_label, float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    with connection.cursor() as cursor:
        cursor.execute("SELECT key, cluster_id FROM baseline_member JOIN entities_record ON id = record_id")
        their_f1 = _compute_f1(dict(cursor.fetchall()), records)
    our_f1 = _measure_f1(bench, name, records)
    check_equal("our F1 reaches Splink's", our_f1 >= their_f1, True)
    result = bench.compare_timings(f"speed_{name}", our_label, their_label, target=2)
    return BenchmarkResult(
        result.name, result.ratio, result.target, f"{result.detail}; F1 {our_f1:.3f} and {their_f1:.3f}"
    )


def _measure_memory(bench: BenchmarkContext, worker_pid: int) -> BenchmarkResult:
    count, block_size = bench.scale_count(500_000), bench.scale_count(20_000)
    postcodes = pl.when(pl.int_range(count) < block_size).then(pl.lit("ZZ99 9ZZ")).otherwise("postcode")
    records = pl.DataFrame(generate_people(count, seed=2)).with_columns(postcode=postcodes)
    load_records(bench, "many_people", records, PERSON)
    with track_peak_memory(worker_pid) as peak:
        seconds = _time_first_run("many_people")
    f1 = _measure_f1(bench, "many_people", records)
    detail = f"{count:,} records, {block_size:,} with one postcode: {seconds:.1f} s, F1 {f1:.3f}"
    return BenchmarkResult("megabytes_500k", peak.megabytes, 4096, detail, at_most=True)
