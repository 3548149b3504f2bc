"""Starting a pull, recording how it ended, and keeping a list's secret. The work itself is in `pulls.job`."""

from datetime import datetime
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models.functions import Now

from core import audit, encryption
from core.accounts.roles import Permission, require_permission
from core.errors import Refused
from core.jobs.lifecycle import submit
from core.jobs.models import Job
from core.jobs.work import escape_nul
from handbook import kinds, source_secrets
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.definitions.schema import ListSchema
from handbook.models import ReferenceList, ResyncRun, SourceState, SyncState, WaitingEvent
from handbook.replica.locks import skip_if_locked
from handbook.replica.writer import open_writer
from handbook.resync.window import fail_window


def start_pull(*, list_name: str, acting_user: User, is_scheduled: bool = False, idempotency_key: str = "") -> Job:
    """Raises Refused if the list is not pulled, is being pulled, or has a run whose window is open."""
    require_permission(acting_user, kinds.PULL.permission)
    get_pulled_list(get_catalog(), list_name)
    reject_open_window(list_name, include_pulls=False)
    return submit(
        kind=kinds.PULL,
        acting_user=acting_user,
        title=f"Pull the {list_name} list",
        params={"list_name": list_name, "is_scheduled": is_scheduled},
        lane=f"{kinds.PULL.name}/{list_name}",
        exclusive=True,
        idempotency_key=idempotency_key,
    )


def get_pulled_list(catalog: Catalog, list_name: str) -> ListSchema:
    schema = catalog.get_list(list_name)
    if not schema.is_pulled:
        raise Refused(f"The list {list_name} has no source of type file, http or sql to pull.", code="not_pulled")
    if not schema.definition.enabled:
        raise Refused(f"The list {list_name} is disabled.", code="list_disabled")
    return schema


def reject_open_window(list_name: str, *, include_pulls: bool = True) -> None:
    open_runs = ResyncRun.objects.active().filter(types__contains=[list_name], window_closed_at=None)
    if run := (open_runs if include_pulls else open_runs.filter(job_id=None)).first():
        raise Refused(f"The window of run {run.pk} is open. Close it or cancel the run first.", code="run_active")


def begin_pull(list_name: str, job: Job) -> SourceState:
    """An earlier attempt that was killed has left its window open, and the rows that it read must not count."""
    with open_writer([list_name], timeout_seconds=None) as writer:
        if (run := writer.get_run(list_name)) and run.window_is_open and run.job_id:
            fail_window(writer, run, "The pull was interrupted.")
        defaults = {"pull_job_id": job.pk, "is_pulling": True}
        return SourceState.objects.update_or_create(type=list_name, defaults=defaults)[0]


def record_complete_pull(list_name: str, **content: Any) -> None:
    """`content` has the fields of SourceState that describe what was read. An unchanged source needs none."""
    SourceState.objects.filter(type=list_name).update(is_pulling=False, pull_error="", pulled_at=Now(), **content)


def record_failed_pull(list_name: str, job_id: int, cause: str, timeout_seconds: float | None = None) -> None:
    """The pull's run fails, so that it gives no candidate."""
    with open_writer([list_name], timeout_seconds=timeout_seconds) as writer:
        state = SourceState.objects.filter(type=list_name, pull_job_id=job_id, is_pulling=True)
        state.update(is_pulling=False, pull_error=escape_nul(cause), replica_fingerprint="")
        if (run := writer.get_run(list_name)) and run.window_is_open and run.job_id == job_id:
            fail_window(writer, run, escape_nul(cause))


def record_abandoned_pulls() -> None:
    """For pulls whose job was cancelled, or ended after its worker died."""
    for state in SourceState.objects.filter(is_pulling=True):
        job = Job.objects.filter(pk__in=[state.pull_job_id]).first()
        if not (job and job.is_active):
            with skip_if_locked() as timeout_seconds:
                cause = (job and job.error) or "The pull was interrupted."
                record_failed_pull(state.type, state.pull_job_id or 0, cause, timeout_seconds)


def delete_unsent_waiting_events(list_name: str, since: datetime) -> None:
    waiting = WaitingEvent.objects.filter(type=list_name)
    sent = SyncState.objects.filter(entry__in=waiting.values("key"), last_event_at__gte=since)
    waiting.exclude(key__in=sent.values("entry")).delete()


@transaction.atomic
def set_secret(*, list_name: str, secret: str, acting_user: User) -> None:
    """Replace the list's secret, or remove it if `secret` is "". Nothing ever shows it again. Raises InvalidInput."""
    require_permission(acting_user, Permission.ADMINISTER)
    source = get_catalog().get_list(list_name).definition.source
    if secret := secret.strip():
        source_secrets.validate_secret(source, secret)
    values = {
        "encrypted_secret": secret and encryption.encrypt(secret),
        "secret_scope": secret and source_secrets.get_secret_scope(source),
        "replica_fingerprint": "",
    }
    SourceState.objects.update_or_create(type=list_name, defaults=values)
    action = "list.secret_set" if secret else "list.secret_removed"
    audit.record_event(action, actor=acting_user, target=ReferenceList.objects.get(name=list_name))


def reencrypt_secrets() -> int:
    """Encrypt every list's secret with the first key, and return their count. Raises Refused."""
    states = list(SourceState.objects.exclude(encrypted_secret="").select_for_update())
    for state in states:
        state.encrypted_secret = encryption.encrypt(source_secrets.decrypt_secret(state))
    return SourceState.objects.bulk_update(states, ["encrypted_secret"])
