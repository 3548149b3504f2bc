"""Loading records and running jobs on them, as a user would."""

import time
from collections.abc import Mapping

import polars as pl

from benchmarks.harness import BenchmarkContext, check_equal
from core.accounts.roles import get_system_user
from core.jobs.models import Job, Status
from ingestion.entities.services.recomputations import start_recomputation


def load_records(
    bench: BenchmarkContext,
    name: str,
    records: pl.DataFrame,
    kinds: Mapping[str, str],
    unique: bool = False,
    label: str = "",
) -> None:
    definition, file = bench.directory / "type.toml", bench.directory / "records.csv"
    attributes = "".join(f'{attribute} = {{ kind = "{kind}" }}\n' for attribute, kind in kinds.items())
    definition.write_text(
        f'name = "{name}"\nlabel = "{label}"\nunique_sources = {str(unique).lower()}\n[attributes]\n{attributes}'
    )
    bench.run_command("entity_type", definition)
    for (source,), rows in records.group_by("source"):
        rows.select("record_id", *kinds).write_csv(file)
        bench.run_command("load", name, file, "--source", source, "--key", "record_id")


def recompute(kind: str, name: str) -> float:
    """The seconds from submitting the job to its end."""
    started = time.perf_counter()
    job = start_recomputation(kind=kind, entity_type=name, acting_user=get_system_user())
    while (job := Job.objects.get(pk=job.pk)).is_active:
        time.sleep(0.05)
    check_equal(kind, (job.status, job.error), (Status.COMPLETED, ""))
    return time.perf_counter() - started
