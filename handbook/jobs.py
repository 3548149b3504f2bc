"""The steps of the handbook's bulk jobs. A file load's step is in `files.loading`."""

from core.jobs.work import Work
from handbook.models import Decision
from handbook.services import conflicts, dead_letters, review


def apply_decision(work: Work, *, decision_id: int) -> None:
    review.build_decision_operation(Decision.objects.get(pk=decision_id)).run_in_batches(work)


def undo_decision(work: Work, *, decision_id: int, reason: str) -> None:
    review.build_undo_operation(decision_id, work.user, reason).run_in_batches(work)


def replay_dead_letters(work: Work, *, replay_id: str, acknowledge_clearing: bool = False) -> None:
    dead_letters.build_replay_operation(replay_id, work.user, acknowledge_clearing).run_in_batches(work)


def accept_conflicts(work: Work, *, batch_id: str, reason: str) -> None:
    conflicts.build_accept_operation(batch_id, work.user, reason).run_in_batches(work)
