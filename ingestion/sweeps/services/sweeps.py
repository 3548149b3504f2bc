"""Starting a sweep, from the admin, the API, the command or a schedule."""

from django.contrib.auth.models import User
from django.db import transaction

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, Refused
from core.jobs.lifecycle import submit
from core.jobs.models import Job
from ingestion.sweeps.connector_config import get_connector
from ingestion.sweeps.execution.feed_tasks import plan_feed_tasks
from ingestion.sweeps.kinds import SWEEP, SweepKind
from sources.models import Source
from sources.services import get_source


def require_sweepable(source: Source, kind: str, customer: str) -> None:
    if kind and kind not in SweepKind.values:
        raise InvalidInput(f"There is no kind of sweep named {kind!r}. Choose from: {', '.join(SweepKind.values)}.")
    for task in plan_feed_tasks(source, get_connector(source), kind, customer):
        task.get_credentials()


@transaction.atomic
def start_sweep(
    *, source_name: str, kind: str = "", customer: str = "", restart: bool = False, acting_user: User
) -> Job:
    """Queue a sweep, which resumes an unfinished pass unless `restart` is set.

    Raises Refused if the source is disabled, lacks a feed or key for `kind`, or has the same sweep unfinished.
    """
    require_permission(acting_user, Permission.OPERATE)
    source = Source.objects.select_for_update(no_key=True).get(pk=get_source(source_name).pk)
    require_sweepable(source, kind, customer)
    # A lane runs one job at a time, so no cursor has two writers. Details can take days, and have their own lane.
    lane = f"sweep/{source}/{customer}/{'details' if kind == SweepKind.DETAILS else 'offers'}"
    if duplicate := Job.objects.active().filter(lane=lane, params__kind=kind).first():
        raise Refused(f"Job {duplicate.pk} is the same sweep, and has not finished.", code="sweep_running")
    title = format_sweep_title(source, kind, customer)
    params = {"source": source.name, "kind": kind, "customer": customer, "restart": restart}
    job = submit(kind=SWEEP, acting_user=acting_user, params=params, title=title, lane=lane)
    audit.record_event(
        "source.sweep_started", actor=acting_user, target=source, job=job.pk, kind=kind, customer=customer
    )
    return job


def format_sweep_title(source: Source, kind: str, customer: str) -> str:
    return " ".join(filter(None, [f"Sweep {source}", kind and f"({kind})", customer and f"for {customer}"]))
