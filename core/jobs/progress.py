from dataclasses import dataclass

from core.jobs.models import Job, Status


@dataclass(frozen=True)
class Progress:
    percent: int
    # What the job is doing, or what it waits for.
    note: str
    chunks_done: int
    chunks: int


def get_progress(job: Job) -> Progress:
    chunks = list(job.chunks.values_list("status", "fraction_done", "note"))
    done = sum(status == Status.COMPLETED for status, _, _ in chunks)
    partly = sum(fraction for status, fraction, _ in chunks if status != Status.COMPLETED)
    note = next((note for _, _, note in chunks if note), "") if job.is_active else ""
    if job.status == Status.QUEUED and not note:
        blocking_job = (
            Job.objects.active().filter(lane=job.lane, queued_at__lt=job.queued_at).first() if job.lane else None
        )
        note = f"Waiting for job {blocking_job.pk}" if blocking_job else "Waiting for a worker"
    return Progress(int(100 * (done + partly) / len(chunks)), note, done, len(chunks))


def get_result_counts(job: Job) -> list[tuple[str, int]]:
    """The counts in the job's result."""
    return [(name.replace("_", " "), value) for name, value in job.result.items() if type(value) is int]
