"""The use cases: decide a pair, exclude a record from its cluster, withdraw a decision, and set thresholds."""

from collections.abc import Sequence

from django.contrib.auth.models import User
from django.db import transaction

from core import audit
from core.accounts.roles import Permission, require_permission
from core.errors import InvalidInput, NotFound, Refused
from core.jobs.models import Job, Status
from ingestion.entities.models import EntityType, Record, get_entity_type
from ingestion.entities.services.recomputations import start_recomputation
from ingestion.matching.kinds import RECLASSIFY
from ingestion.matching.models import MIN_THRESHOLD, Decision, Matcher, RecordKey, Review, Verdict
from ingestion.matching.services.decision_conflicts import describe_conflict


@transaction.atomic
def decide_pair(
    *, entity_type: str, left: RecordKey, right: RecordKey, verdict: Verdict, acting_user: User, reason: str = ""
) -> Decision:
    """Store a decision that constrains every later run, and queue a reclassification.

    Repeating a decision returns the stored one. Raises `NotFound` if either record does not exist, and `Refused` with
    the code `contradiction` if the decision conflicts with earlier ones.
    """
    require_permission(acting_user, Permission.OPERATE)
    definition = get_entity_type(entity_type)
    [decision] = _store_decisions(definition, [(left, right)], verdict, acting_user, reason)
    return decision


@transaction.atomic
def exclude_record(
    *, entity_type: str, record: RecordKey, others: Sequence[RecordKey], acting_user: User, reason: str = ""
) -> list[Decision]:
    """Decide that `record` differs from each of `others`, the rest of its cluster. Raises as `decide_pair` does.

    A single decision would not say which of its two records must leave the cluster.
    """
    require_permission(acting_user, Permission.OPERATE)
    pairs = [(record, other) for other in others]
    return _store_decisions(get_entity_type(entity_type), pairs, Verdict.DIFFERENT, acting_user, reason)


@transaction.atomic
def withdraw_decision(*, decision_id: int, acting_user: User, reason: str = "") -> None:
    """Delete a decision, so that its pair is classified by its score again. Raises `NotFound` if there is none."""
    require_permission(acting_user, Permission.OPERATE)
    decisions = Decision.objects.filter(pk=decision_id)
    decision = decisions.first()
    matcher = decision and Matcher.lock_for_type(decision.entity_type)
    if not (decision and matcher and decisions.delete()[0]):
        raise NotFound(f"There is no decision {decision_id}.")
    audit.record_event("match.withdrawn", actor=acting_user, target=decision, reason=reason)
    _queue_reclassification(matcher, acting_user)


@transaction.atomic
def set_thresholds(*, entity_type: str, match: float, review: float, acting_user: User) -> None:
    """`match` and `review` are the minimum probabilities of a match and of a pair to review."""
    require_permission(acting_user, Permission.ADMINISTER)
    if not MIN_THRESHOLD <= review <= match < 1:
        raise InvalidInput(
            f"The thresholds must satisfy {MIN_THRESHOLD} ≤ review ≤ match < 1; got review={review} and match={match}."
        )
    matcher = Matcher.lock_for_type(get_entity_type(entity_type))
    matcher.match_threshold, matcher.review_threshold = match, review
    matcher.save()
    audit.record_event("match.thresholds_changed", actor=acting_user, target=matcher, match=match, review=review)
    _queue_reclassification(matcher, acting_user)


def _store_decisions(
    entity_type: EntityType, pairs: Sequence[tuple[RecordKey, RecordKey]], verdict: Verdict, user: User, reason: str
) -> list[Decision]:
    """Return a new or an earlier decision for each of `pairs`, which are checked only against the earlier ones."""
    matcher = Matcher.lock_for_type(entity_type)
    earlier = list(Decision.objects.filter(entity_type=entity_type).select_related("decided_by").order_by("id"))
    by_pair = {(decision.left, decision.right): decision for decision in earlier if decision.verdict == verdict}
    sorted_pairs = [(min(pair), max(pair)) for pair in pairs]
    for left, right in sorted_pairs:
        if left == right:
            raise InvalidInput(f"`left` and `right` must be different records; both are {left}.")
        left_record, right_record = _get_record(entity_type, left), _get_record(entity_type, right)
        if (left, right) in by_pair:
            continue
        decision = by_pair[left, right] = Decision(
            entity_type=entity_type,
            left_source=left.source,
            left_key=left.key,
            right_source=right.source,
            right_key=right.key,
            verdict=verdict,
            reason=reason,
            decided_by=user,
        )
        if conflict := describe_conflict(decision, earlier, unique_sources=entity_type.unique_sources):
            raise Refused(f"The verdict {verdict.value!r} was not stored. {conflict}", code="contradiction")
        decision.save()
        Review.objects.filter(left=left_record, right=right_record).delete()
        audit.record_event(f"match.{verdict}", actor=user, target=decision, reason=reason, entity_type=entity_type.name)
        _queue_reclassification(matcher, user)
    return [by_pair[pair] for pair in sorted_pairs]


def _get_record(entity_type: EntityType, record_key: RecordKey) -> Record:
    try:
        return entity_type.records.get(source=record_key.source, key=record_key.key)
    except Record.DoesNotExist:
        raise NotFound(f"There is no {entity_type} {record_key}.") from None


def _queue_reclassification(matcher: Matcher, acting_user: User) -> None:
    """One queued job covers any number of decisions, since it reads them after it acquires the matcher's lock."""
    name = matcher.entity_type.name
    queued_jobs = Job.objects.filter(kind=RECLASSIFY.name, params__entity_type=name, status=Status.QUEUED)
    if matcher.scored_revision is not None and not queued_jobs.exists():
        start_recomputation(kind=RECLASSIFY.name, entity_type=name, acting_user=acting_user)
