"""The alerts of pulls and schedules, which run with nobody watching. Each clears when its cause does."""

from django.db.models import Max
from django.urls import reverse

from core.alerts import clear_alert, get_open_alerts, raise_alert
from core.pluralization import format_count
from handbook.definitions.catalog import get_catalog
from handbook.models import ResyncRun, RunProgress, SourceState
from handbook.models.states import RunStatus

# By subject, the message and the link.
type Alerts = dict[str, tuple[str, str]]


def check_source_alerts() -> None:
    catalog = get_catalog()
    found, failed_runs, failed_pulls = {}, {}, {}
    for state in SourceState.objects.filter(type__in=[schema.name for schema in catalog.enabled_lists]):
        link = reverse("lists:source", args=[state.type])
        if state.pull_error and catalog[state.type].is_pulled:
            failed_pulls[state.type] = (f"The last pull of {state.type} failed. {state.pull_error}", link)
        if state.schedule_error:
            failed_runs[state.type] = (f"The scheduled run of {state.type} did not start. {state.schedule_error}", link)
    latest_ids = RunProgress.objects.order_by().values("type").annotate(latest_id=Max("run")).values("latest_id")
    statuses = (RunStatus.AWAITING_REVIEW, RunStatus.FAILED)
    for run in ResyncRun.objects.filter(pk__in=latest_ids, is_scheduled=True, status__in=statuses):
        name, link = run.types[0], reverse("admin:handbook_resyncrun_change", args=[run.pk])
        if run.status == RunStatus.AWAITING_REVIEW:
            count = format_count(run.count_pending(), "candidate")
            found[f"run {run.pk}"] = (f"The scheduled reconciliation of {name} found {count} to review.", link)
        elif name not in failed_pulls and catalog[name].definition.enabled:
            failed_runs[name] = (f"The scheduled run of {name} failed. {run.failure}", link)
    _set_linked_alerts("scheduled_run_found_candidates", found)
    _set_linked_alerts("scheduled_run_failed", failed_runs)
    _set_linked_alerts("pull_failed", failed_pulls)


def _set_linked_alerts(kind: str, alerts: Alerts) -> None:
    for alert in get_open_alerts().filter(kind=kind).exclude(subject__in=list(alerts)):
        clear_alert(kind, subject=alert.subject)
    for subject, (message, link) in alerts.items():
        raise_alert(kind, message, subject=subject, link=link)
