"""Waiting for a job in a command, and printing its outcome."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management import CommandError
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from core.commands import RefdeskCommand
from core.jobs.models import Job, Status
from core.jobs.progress import get_progress, get_result_counts
from core.jobs.uploads.row_errors import write_errors
from core.tables.header import format_names

POLL_SECONDS = 0.1
QUEUED_NOTICE_DELAY_SECONDS = 10
MAX_PRINTED_ERRORS = 5


def wait_for_job(job: Job) -> Job:
    """Return the job once it has ended, showing a progress bar on a terminal's standard error."""
    console = Console(stderr=True, markup=False, highlight=False)
    note = TextColumn("{task.fields[note]}", markup=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    notice_deadline: float | None = time.monotonic() + QUEUED_NOTICE_DELAY_SECONDS
    with Progress(*columns, note, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(job.title, note="")
        while (job := Job.objects.get(pk=job.pk)).is_active:
            progress = get_progress(job)
            bar.update(task, completed=progress.percent, note=progress.note)
            if job.status == Status.QUEUED and notice_deadline and time.monotonic() > notice_deadline:
                console.print(f"Job {job.pk} is queued, and stays so after Ctrl-C. {progress.note}")
                notice_deadline = None
            time.sleep(POLL_SECONDS)
    return job


def summarize_job(job: Job) -> dict[str, Any]:
    return {name: getattr(job, name) for name in ("id", "kind", "status", "rows_ok", "rows_failed", "result", "error")}


def _describe_load(job: Job) -> Iterator[str]:
    """Yield lines for what a load's counts do not say: that it was a dry run, its changes and its ignored columns."""
    if job.is_dry_run:
        yield "This was a dry run: nothing was stored."
    for sample in job.result.get("preview", {}).get("rows", ()):
        for cell in sample["cells"]:
            if cell["is_changed"]:
                yield f"  row {sample['row']}, {cell['field']}: {cell['previous'] or ''!r} -> {cell['value'] or ''!r}"
    if ignored := job.result.get("ignored_columns"):
        yield f"Ignored columns: {format_names(ignored, limit=30)}."


class JobCommand(RefdeskCommand):
    def wait_and_report(self, job: Job, *, as_json: bool, errors_path: Path | None = None) -> None:
        """Wait for the job and print its outcome. Anything but `completed` is a failure of the command."""
        job = wait_for_job(job)
        details = "".join(f", {value:,} {name}" for name, value in get_result_counts(job))
        lines = [
            f"{job}: {job.status}. {job.rows_ok:,} rows ok, {job.rows_failed:,} failed{details}.",
            *_describe_load(job),
        ]
        for error in job.row_errors.order_by("row_number", "id")[:MAX_PRINTED_ERRORS]:
            location = ", ".join(filter(None, [f"row {error.row_number}" if error.row_number else "", error.column]))
            lines.append(f"  {location}: {error.reason}" if location else f"  {error.reason}")
        self.write_result(summarize_job(job), "\n".join(lines), as_json=as_json)
        if errors_path:
            write_errors(job, errors_path)
        if job.status == Status.COMPLETED_WITH_ERRORS:
            where = errors_path or f"the admin, under job {job.pk}"
            raise CommandError(f"{job.rows_failed:,} of the rows failed. They are listed, with reasons, in {where}.")
        if job.status != Status.COMPLETED:
            raise CommandError(job.error)
