"""The periodic work on the queue of deletes: finding twins, and `on_delete = "archive"`."""

from datetime import timedelta

from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.urls import reverse

from core.accounts.roles import Permission
from core.alerts import clear_alert, get_open_alerts, raise_alert
from handbook.models import Candidate, Decision, Entry, ListState, ReferenceList, SyncState
from handbook.models.states import Resolution, TwinReason
from handbook.monitoring.status import get_queued_deletes
from handbook.replica.locks import skip_if_locked
from handbook.replica.writer import Writer, open_writer
from handbook.resync.classification import find_twins
from handbook.services import review, thresholds

# Past this many deletes of one list within the period, or in its queue, they are all left to an administrator.
MAX_AUTOMATIC_DELETE_COUNT = 100
AUTOMATIC_DELETE_PERIOD = timedelta(hours=1)
SUSPENDED_ALERT = "automatic_archiving_suspended"


def process_queued_deletes() -> None:
    queued_names = get_queued_deletes().values("type")
    for state in ListState.objects.filter(has_unassessed_deletes=True, type__in=queued_names):
        with (
            skip_if_locked() as timeout,
            open_writer([state.type], include_runs=True, timeout_seconds=timeout) as writer,
        ):
            ListState.objects.filter(type=state.type).update(has_unassessed_deletes=False)
            find_twins(writer.catalog[state.type], None, None)
            if writer.catalog[state.type].definition.on_delete == "archive":
                _archive_deletes(writer, state.type)
    for alert in get_open_alerts().filter(kind=SUSPENDED_ALERT).exclude(subject__in=queued_names):
        clear_alert(SUSPENDED_ALERT, subject=alert.subject)


def _archive_deletes(writer: Writer, list_name: str) -> None:
    actor = ReferenceList.objects.get(name=list_name).automatic_archiver
    recent = Candidate.objects.filter(run=None, type=list_name, created_at__gte=writer.now - AUTOMATIC_DELETE_PERIOD)
    if actor is None or not actor.has_perm(Permission.DECIDE):
        _suspend_archiving(list_name, f"{actor}, who set it, is no longer an administrator")
    elif max(recent.count(), get_queued_deletes().filter(type=list_name).count()) > MAX_AUTOMATIC_DELETE_COUNT:
        _suspend_archiving(list_name, f"the source deleted over {MAX_AUTOMATIC_DELETE_COUNT} entries within an hour")
    elif (pending := recent.filter(resolution=Resolution.PENDING, decision=None)).exists():
        if thresholds.reaches_threshold(writer, Entry.objects.filter(pk__in=pending.values("entry"))):
            _suspend_archiving(list_name, "they would reach the list's approval_threshold")
        else:
            _execute_decisions(writer, actor, pending)


def _execute_decisions(writer: Writer, actor: User, pending: QuerySet[Candidate]) -> None:
    """Only a new key that the source itself stated becomes a successor. Its delete waits until that key has arrived."""
    has_new_key = Q(twin_reason=TwinReason.KEY_CHANGED)
    has_arrived = Exists(SyncState.objects.filter(pk=OuterRef("twin")))
    reason = 'The source deleted it, and the list has on_delete = "archive".'
    for selection, replaces_with_twin in (
        (pending.filter(has_new_key, has_arrived), True),
        (pending.exclude(has_new_key), False),
    ):
        if selection.exists():
            decision = Decision(
                resolution=Resolution.ARCHIVED,
                actor=actor,
                reason=reason,
                acknowledged_suspect=False,
                replaces_with_twin=replaces_with_twin,
            )
            review.execute_decision(writer, decision, selection)


def _suspend_archiving(list_name: str, cause: str) -> None:
    message = f"Deletes in the list {list_name} are not archived automatically: {cause}. Decide them in the queue."
    raise_alert(SUSPENDED_ALERT, message, subject=list_name, link=reverse("lists:deletes"))
