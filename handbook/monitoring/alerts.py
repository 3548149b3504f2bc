"""The handbook's alerts. Each is derived from the present state, so it clears when its cause does.

No check waits for a list's lock: a holder that is stuck is among the things to report.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count, Max, Min
from django.urls import reverse

from core.accounts.roles import get_system_user
from core.alerts import set_alerts
from core.pluralization import format_count
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.keys import get_external_id, get_list_name
from handbook.models import ListState, ResyncRun, RunProgress, SourceState, WaitingEvent
from handbook.models.states import ClosedBy, Mode, RunStatus
from handbook.monitoring import status
from handbook.replica.hierarchy import find_entry_cycles, find_waiting_cycles
from handbook.replica.history import get_first_change_time

STALL_TIMEOUT = timedelta(minutes=2)
MAX_WAITING_TIME = timedelta(minutes=5)
MAX_REVIEW_TIME = timedelta(days=7)
MAX_RECONCILIATION_INTERVAL = timedelta(days=90)
RUN_ALERT_KINDS = ("window_timed_out", "many_candidates", "dead_letters_in_window", "review_overdue")
MAX_LISTED_KEY_COUNT = 10


def check_alerts() -> None:
    catalog = get_catalog()
    consumer = status.get_consumer_status(catalog)
    _check_consumer(consumer)
    oldest = status.get_oldest_unpublished_time() or consumer.now
    message = f"Changes since {oldest:%Y-%m-%d %H:%M} UTC are not published. See the publisher's log."
    _set_alert("publisher_stalled", consumer.now - oldest > STALL_TIMEOUT, message)
    _check_pending_messages(consumer.now)
    _check_cycles(catalog)
    check_run_alerts(consumer.now)


def check_run_alerts(now: datetime) -> None:
    names = _find_unreconciled_lists(now - MAX_RECONCILIATION_INTERVAL)
    message = f"No reconciliation has completed for 90 days, so deletions may have gone unnoticed: {', '.join(names)}."
    _set_alert("reconciliation_overdue", bool(names), message, "resyncrun")

    # The others concern each list's latest run, and clear with its next one at the latest.
    latest_ids = RunProgress.objects.order_by().values("type").annotate(latest_id=Max("run")).values("latest_id")
    runs = ResyncRun.objects.filter(pk__in=latest_ids).prefetch_related("progress")
    messages_by_run = {run.pk: _get_run_messages(run, now) for run in runs}
    for kind in RUN_ALERT_KINDS:
        run_ids = [run_id for run_id, messages in messages_by_run.items() if kind in messages]
        link = reverse("admin:handbook_resyncrun_change", args=run_ids) if len(run_ids) == 1 else _get_url("resyncrun")
        set_alerts(kind, {f"run {run_id}": messages_by_run[run_id][kind] for run_id in run_ids}, link=link)


def _find_unreconciled_lists(since: datetime) -> list[str]:
    """The enabled lists with a source and live entries that were last compared with that source before `since`."""
    completed = RunProgress.objects.filter(run__mode=Mode.RECONCILIATION, run__status=RunStatus.COMPLETED)
    compared_at = dict(completed.order_by().values_list("type").annotate(Max("run__finished_at")))
    # A pull that finds its source unchanged opens no run.
    compared_at |= SourceState.objects.exclude(replica_fingerprint="").values_list("type", "pulled_at")
    has_old_changes = (get_first_change_time() or since) < since
    catalog, live_names = get_catalog(), set(ListState.objects.filter(live__gt=0).values_list("type", flat=True))

    def is_overdue(name: str) -> bool:
        if name not in live_names or not any(item.definition.source for item in catalog.get_feeding_lists(name)):
            return False
        if name in compared_at:
            return bool(compared_at[name] < since)
        return has_old_changes and (get_first_change_time(name) or since) < since

    return [schema.name for schema in catalog.enabled_lists if is_overdue(schema.name)]


def _check_consumer(consumer: status.ConsumerStatus) -> None:
    installed_at = get_system_user().date_joined
    progress_times = [
        (topic.watermarks_fetched_at if topic.caught_up_since else topic.advanced_at) or installed_at
        for topic in consumer.topics
        if not topic.error
    ]
    cause = (
        f"is stuck {consumer.lag:,} messages behind, or the source has left a transaction open"
        if consumer.is_alive
        else "is down, or cannot reach the source"
    )
    is_stalled = consumer.now - min(progress_times, default=consumer.now) > STALL_TIMEOUT
    _set_alert("consumer_stalled", is_stalled, f"The consumer {cause}. See its log.")
    unreadable = [topic.name for topic in consumer.topics if topic.error]
    set_alerts("source_topic_unreadable", dict(zip(unreadable, consumer.errors, strict=True)))


def _check_pending_messages(now: datetime) -> None:
    waiting_count = WaitingEvent.objects.filter(since__lt=now - MAX_WAITING_TIME).count()
    message = f"{format_count(waiting_count, 'row has', 'rows have')} waited over 5 minutes for a referenced entry."
    _set_alert("rows_waiting", waiting_count > 0, message, "waitingevent")
    for kind, rows, noun, model_name in (
        ("dead_letters_open", status.get_open_dead_letters(), "open dead letter", "deadletter"),
        ("conflicts_open", status.get_open_conflicts(), "open conflict", "conflict"),
    ):
        counts = rows.order_by().values_list("type").annotate(Count("pk"))
        messages = {name: f"The list {name} has {format_count(count, noun)}." for name, count in counts}
        set_alerts(kind, messages, link=f"{_get_url(model_name)}?status__exact=open")
    oldest_deletes = status.get_queued_deletes().order_by().values_list("type").annotate(Min("created_at"))
    messages = {
        name: f"Deletes in the list {name} have awaited a decision for over 7 days."
        for name, created_at in oldest_deletes
        if now - created_at > MAX_REVIEW_TIME
    }
    set_alerts("deletes_overdue", messages, link=reverse("lists:deletes"))


def _check_cycles(catalog: Catalog) -> None:
    cycles = find_waiting_cycles()
    for state in ListState.objects.exclude(cycle_suspects=[]):
        entry_cycles = find_entry_cycles(catalog[state.type], state.cycle_suspects)
        cycles += entry_cycles
        with transaction.atomic():
            unchanged = ListState.objects.filter(
                type=state.type, cycle_suspects=state.cycle_suspects, applied=state.applied
            )
            if unchanged.select_for_update(skip_locked=True).first():
                unchanged.update(cycle_suspects=sorted(key for cycle in entry_cycles for key in cycle))
    messages = {get_list_name(cycle[0]): _describe_cycle(cycle) for cycle in sorted(cycles, reverse=True)}
    set_alerts("reference_cycle", messages)


def _describe_cycle(keys: list[str]) -> str:
    ids = " → ".join(map(get_external_id, [*keys, keys[0]][:MAX_LISTED_KEY_COUNT]))
    return (
        f"Rows of the list {get_list_name(keys[0])} refer to each other in a cycle: {ids}. The source must correct it."
    )


def _get_run_messages(run: ResyncRun, now: datetime) -> Mapping[str, str]:
    messages = {}
    if run.closed_by == ClosedBy.TIMEOUT and run.status not in (RunStatus.COMPLETED, RunStatus.CANCELLED):
        messages["window_timed_out"] = f"The window of run {run.pk} timed out before the source fell quiet."
    window = (run.window_started_at, run.window_closed_at or now)
    if count := status.get_open_dead_letters().filter(type__in=run.types, received_at__range=window).count():
        messages["dead_letters_in_window"] = (
            f"The window of run {run.pk} left {format_count(count, 'dead letter')} open."
        )
    if run.status == RunStatus.AWAITING_REVIEW:
        if names := [progress.type for progress in run.progress.all() if progress.exceeds_missing_threshold]:
            messages["many_candidates"] = f"In run {run.pk}, over 10% of these lists is missing: {', '.join(names)}."
        if now - (run.report_built_at or now) > MAX_REVIEW_TIME:
            messages["review_overdue"] = f"Candidates of run {run.pk} have been pending for over 7 days."
    return messages


def _set_alert(kind: str, is_open: bool, message: str, model_name: str = "") -> None:
    set_alerts(kind, {"": message} if is_open else {}, link=model_name and _get_url(model_name))


def _get_url(model_name: str) -> str:
    return reverse(f"admin:handbook_{model_name}_changelist")
