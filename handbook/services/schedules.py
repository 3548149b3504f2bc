"""Each list's reconciliation schedule, and the runs that it starts."""

from dataclasses import asdict

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now

from core import audit
from core.accounts.roles import Permission, get_system_user, require_permission
from core.errors import RateLimited, Refused
from core.schedules import Timing
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import ListSchema
from handbook.models import ReferenceList, SourceState
from handbook.replica.locks import skip_if_locked
from handbook.services import pulls, runs

# The run stays due, and starts once the one before it has ended.
_BUSY_CODES = ("run_active", "lane_busy", RateLimited.code)


@transaction.atomic
def set_schedule(*, list_name: str, timing: Timing | None, acting_user: User) -> None:
    """A `timing` of None removes the schedule. An interval starts now."""
    require_permission(acting_user, Permission.ADMINISTER)
    name = get_catalog().get_list(list_name).name
    state, _ = SourceState.objects.select_for_update().get_or_create(type=name)
    if (old := get_timing(state)) != timing:
        SourceState.objects.filter(type=name).update(
            timing=timing and asdict(timing), scheduled_at=Now(), schedule_error=""
        )
        changes = {"schedule": {"old": old and str(old), "new": timing and str(timing)}}
        target = ReferenceList.objects.get(name=name)
        audit.record_event("list.schedule_changed", actor=acting_user, target=target, changes=changes)


def get_timing(state: SourceState) -> Timing | None:
    return Timing(**state.timing) if state.timing else None


def start_scheduled_runs() -> None:
    """Start a pull or a run for each list that is due. Safe to call from several workers at once."""
    catalog = get_catalog()
    for state in SourceState.objects.filter(timing__isnull=False).order_by("scheduled_at"):
        timing, schema = get_timing(state), catalog[state.type]
        if timing and state.scheduled_at and schema.definition.enabled and timing.is_due(state.scheduled_at):
            with skip_if_locked():
                _start_scheduled_run(state, schema)


def _start_scheduled_run(state: SourceState, schema: ListSchema) -> None:
    unclaimed = SourceState.objects.filter(type=state.type, scheduled_at=state.scheduled_at)
    try:
        with transaction.atomic():
            if schema.is_pulled:
                pulls.start_pull(list_name=schema.name, acting_user=get_system_user(), is_scheduled=True)
            else:
                runs.start_automatic_run(list_name=schema.name, acting_user=get_system_user(), is_scheduled=True)
            # Last, since the list's lock is taken before this row's.
            transaction.set_rollback(not unclaimed.update(scheduled_at=Now(), schedule_error=""))
    except Refused as error:
        if error.code not in _BUSY_CODES:
            unclaimed.update(scheduled_at=Now(), schedule_error=str(error))
