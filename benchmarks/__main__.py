"""Runs the benchmarks and their baselines, prints a table of ratios, and writes benchmarks/results.json."""

import argparse
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
from rich.console import Console
from rich.table import Table

from benchmarks import suites
from benchmarks.harness import BenchmarkContext, BenchmarkResult
from benchmarks.runner import run_suite_with_services

RESULTS_PATH = Path(__file__).with_name("results.json")
SUITE_NAMES = [suite.name for suite in pkgutil.iter_modules(suites.__path__)]


def print_results(results: list[BenchmarkResult]) -> None:
    table = Table("name", "value", "target", "met", "measured", box=None)
    for result in results:
        target = f"{'≤' if result.at_most else '≥'} {result.target:g}"
        table.add_row(result.name, f"{result.ratio:,.3f}", target, "yes" if result.met else "NO", result.detail)
    Console(markup=False, width=None if sys.stdout.isatty() else 220).print(table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "only", nargs="?", help=f"A suite ({', '.join(SUITE_NAMES)}), or one of its results as suite.result."
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="Shrinks the inputs, for a quick try.")
    parser.add_argument("--data", type=Path, help="The directory of labelled sets, for matching.")
    options = parser.parse_args()
    suite_name, _, result_prefix = (options.only or "").partition(".")
    if suite_name and suite_name not in SUITE_NAMES:
        parser.error(f"there is no benchmark {suite_name!r}; choose from {', '.join(SUITE_NAMES)}")

    results: list[BenchmarkResult] = []
    for suite in [suite_name] if suite_name else SUITE_NAMES:
        print(suite, file=sys.stderr, flush=True)
        with TemporaryDirectory() as home, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            bench = BenchmarkContext(
                Path(home), options.rounds, options.scale, options.data and options.data.resolve(), result_prefix
            )
            results += process.submit(run_suite_with_services, suite, bench).result()
        fields = ("name", "ratio", "target", "met")
        records = [{name: getattr(result, name) for name in fields} for result in results]
        RESULTS_PATH.write_bytes(orjson.dumps(records, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY))
    if not results:
        parser.error(f"{options.only} gave no result")
    print_results(results)


if __name__ == "__main__":
    main()
