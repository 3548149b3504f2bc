from django.urls import reverse

from core.accounts.roles import Permission
from core.jobs.registry import Kind, register, register_steps

register_steps(
    "handbook",
    decide="handbook.jobs.apply_decision",
    undo="handbook.jobs.undo_decision",
    replay="handbook.jobs.replay_dead_letters",
    accept_conflicts="handbook.jobs.accept_conflicts",
    pull="handbook.pulls.job.pull_list",
    snapshot="handbook.connector_snapshots.job.run_snapshots",
    load="handbook.files.loading.load_file",
)


def _register_kind(name: str, label: str, step: str, permission: Permission) -> Kind:
    return register(Kind(name=name, label=label, step=f"handbook:{step}", permission=permission, atomic=False))


DECISION = _register_kind("handbook_decision", "Bulk decision", "decide", Permission.DECIDE)
UNDO = _register_kind("handbook_undo", "Undo of a decision", "undo", Permission.DECIDE)
REPLAY = _register_kind("handbook_replay", "Replay of dead letters", "replay", Permission.OPERATE)
ACCEPT_CONFLICTS = _register_kind("handbook_accept", "Acceptance of conflicts", "accept_conflicts", Permission.DECIDE)
LOAD = register(
    Kind(
        name="handbook_load",
        label="Handbook file load",
        step="handbook:load",
        permission=Permission.ADMINISTER,
        atomic=False,
        overwrites=True,
        build_fix_url=lambda job: f"{reverse('lists:load', args=[job.params['entry_type']])}?fix={job.pk}",
    )
)
PULL = _register_kind("handbook_pull", "Pull of a list", "pull", Permission.OPERATE)
SNAPSHOT = _register_kind("handbook_snapshot", "Debezium snapshot", "snapshot", Permission.OPERATE)
