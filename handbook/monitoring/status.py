"""How each list is doing: what the home page, the API, the alerts and `/metrics` all read."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.db.models import Count, QuerySet, Value
from django.db.models.functions import StrIndex, Substr

from core.alerts import get_open_alerts
from core.db.sql import get_database_time
from handbook.definitions.catalog import Catalog
from handbook.models import (
    Candidate,
    Change,
    Conflict,
    DeadLetter,
    ListState,
    PublisherState,
    ResyncRun,
    SourceState,
    SourceTopic,
    WaitingEvent,
)
from handbook.models.states import Finding, Resolution
from handbook.models.topics import WATERMARK_MAX_AGE
from handbook.replica.clearing import FIELD_CLEARED

# Its subject is a source topic. The next completed run over that topic's list clears it.
GAP_ALERT = "source_topic_gap"


@dataclass(frozen=True)
class ConsumerStatus:
    """How far the consumers are with some topics. With no topics, there is nothing to wait for."""

    # A topic that no consumer has looked for yet is an unsaved row.
    topics: list[SourceTopic]
    now: datetime

    @property
    def watermarks_fetched_at(self) -> datetime | None:
        times = [topic.watermarks_fetched_at for topic in self.topics if topic.watermarks_fetched_at]
        return max(times, default=None if self.topics else self.now)

    @property
    def is_alive(self) -> bool:
        return self.watermarks_fetched_at is not None and self.now - self.watermarks_fetched_at < WATERMARK_MAX_AGE

    @property
    def lag(self) -> int:
        return sum(topic.lag for topic in self.topics)

    @property
    def errors(self) -> list[str]:
        return [f"The topic {topic.name} cannot be read. {topic.error}" for topic in self.topics if topic.error]

    @property
    def caught_up_since(self) -> datetime | None:
        """Since when a consumer has been alive and without lag, if it is so now."""
        times = [topic.caught_up_since for topic in self.topics if topic.caught_up_since]
        is_caught_up = self.is_alive and len(times) == len(self.topics)
        return max(times, default=datetime.min.replace(tzinfo=UTC)) if is_caught_up else None


@dataclass(frozen=True)
class ListStatus:
    type: str
    title: str
    topic: str | None
    topic_exists: bool
    live: int
    archived: int
    last_event_at: datetime | None
    lag: int
    waiting: int
    dead_letters: int
    conflicts: int
    # Explicit deletes that await a decision.
    deleted_at_source: int
    unpublished: int
    # Why the replica may differ from what the source has said. Each is a short phrase, and the first matters most.
    problems: list[str]

    @property
    def in_sync(self) -> bool:
        return not self.problems


def get_consumer_status(catalog: Catalog, list_names: Iterable[str] | None = None) -> ConsumerStatus:
    """For the topics that feed these lists, or all lists."""
    names = catalog.get_source_topics(catalog if list_names is None else list_names)
    stored = SourceTopic.objects.in_bulk(names)
    return ConsumerStatus([stored.get(name) or SourceTopic(name=name, error="") for name in names], get_database_time())


def get_list_statuses(catalog: Catalog, consumer: ConsumerStatus) -> list[ListStatus]:
    """The status of each enabled list. `consumer` must cover all of them."""
    states = {row["type"]: row for row in ListState.objects.values("type", "live", "archived", "last_event_at")}
    list_name = Substr("entry", 1, StrIndex("entry", Value(":")) - 1)
    counts = {
        "waiting": _count_by_list(WaitingEvent.objects.all()),
        "dead_letters": _count_by_list(get_open_dead_letters()),
        "conflicts": _count_by_list(get_open_conflicts()),
        "deleted_at_source": _count_by_list(get_queued_deletes()),
        "unpublished": _count_by_list(get_unpublished_changes().annotate(type=list_name)),
    }
    alerts = set(get_open_alerts().filter(kind__in=[GAP_ALERT, FIELD_CLEARED]).values_list("kind", "subject"))
    topic_by_name = {topic.name: topic for topic in consumer.topics}
    pull_problems = _find_pull_problems([schema.name for schema in catalog.enabled_lists if schema.is_pulled])
    statuses = []
    for schema in catalog.enabled_lists:
        own = ConsumerStatus([topic_by_name[name] for name in catalog.get_source_topics([schema.name])], consumer.now)
        hosts = [host.name for host in catalog.get_hosts(schema.name)]
        status = ListStatus(
            **states[schema.name],
            title=schema.title,
            topic=own.topics[0].name if own.topics else None,
            topic_exists=any(topic.end_offsets for topic in own.topics),
            lag=own.lag,
            problems=pull_problems.get(schema.name, []) + _find_problems(schema.name, hosts, own, counts, alerts),
            **{name: by_list.get(schema.name, 0) for name, by_list in counts.items()},
        )
        statuses.append(status)
    return statuses


def get_open_dead_letters() -> QuerySet[DeadLetter]:
    return DeadLetter.objects.filter(status=DeadLetter.Status.OPEN)


def get_open_conflicts() -> QuerySet[Conflict]:
    return Conflict.objects.filter(status=Conflict.Status.OPEN)


def get_queued_deletes() -> QuerySet[Candidate]:
    return Candidate.objects.filter(run=None, resolution=Resolution.PENDING)


def get_unpublished_changes() -> QuerySet[Change]:
    return Change.objects.filter(id__gt=PublisherState.objects.get().published_id)


def get_oldest_unpublished_time() -> datetime | None:
    return get_unpublished_changes().order_by("id").values_list("occurred_at", flat=True).first()


def _find_problems(
    name: str,
    hosts: list[str],
    consumer: ConsumerStatus,
    counts: dict[str, dict[str, int]],
    alerts: set[tuple[str, str]],
) -> list[str]:
    def is_pending(kind: str) -> bool:
        """A host's unapplied message may embed an entry of this list."""
        return any(counts[kind].get(list_name) for list_name in (name, *hosts))

    conditions = {
        "Consumer down": not consumer.is_alive,
        "Topic not readable": consumer.errors,
        "No source topic": not all(topic.end_offsets for topic in consumer.topics),
        "Catching up": consumer.lag,
        "Gap in the topic": any((GAP_ALERT, topic.name) in alerts for topic in consumer.topics),
        "Field cleared": (FIELD_CLEARED, name) in alerts,
        "Conflicts": is_pending("conflicts"),
        "Dead letters": is_pending("dead_letters"),
        "Waiting rows": is_pending("waiting"),
        "Deletes to decide": counts["deleted_at_source"].get(name),
    }
    return [problem for problem, holds in conditions.items() if holds]


def _find_pull_problems(names: list[str]) -> dict[str, list[str]]:
    states = SourceState.objects.in_bulk(names)
    candidates = Candidate.objects.filter(
        run__in=ResyncRun.objects.active(), resolution=Resolution.PENDING, type__in=names
    )
    missing_counts = _count_by_list(candidates.exclude(finding=Finding.SENT_SINCE))
    problems = {}
    for name in names:
        state = states.get(name) or SourceState()
        conditions = {
            "Last pull failed": state.pull_error,
            "Pulling": state.is_pulling,
            "Never pulled": not state.pulled_at,
            "Candidates to review": missing_counts.get(name),
        }
        problems[name] = [problem for problem, holds in conditions.items() if holds]
    return problems


def _count_by_list(rows: QuerySet[Any]) -> dict[str, int]:
    """An index of each backlog includes `type`, so that this reads no table."""
    return dict(rows.order_by().values_list("type").annotate(count=Count("*")))
