"""Reading a report, or the queue of deletes: candidates with their evidence, their groups, and the CSV file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Count, Exists, Max, OuterRef, Q, QuerySet
from django.http import StreamingHttpResponse

from core.errors import InvalidInput
from core.tables.csv_export import build_csv_response
from handbook.definitions.catalog import Catalog
from handbook.models import Candidate, Decision, ResyncRun
from handbook.models.states import Finding, Recommendation, Resolution, RunStatus

MAX_SUMMARIZED_NAMES = 3
# Each filter, and its lookup. A list's `group_by` field is a filter too.
_LOOKUP_BY_FILTER = {
    "type": "type",
    "group": "group_value",
    "recommendation": "recommendation",
    "finding": "finding",
    "resolution": "resolution",
    "twin_reason": "twin_reason",
}


@dataclass
class Subgroup:
    """The candidates of a group that share one value of the list's `group_by` field."""

    value: str | None
    name: str | None
    total: int = 0
    pending: int = 0
    twins: int = 0
    pending_twins: int = 0


@dataclass
class Group:
    """The candidates of one list that share a recommendation."""

    type: str
    recommendation: Recommendation
    finding_counts: Counter[Finding] = field(default_factory=Counter)
    subgroup_by_value: dict[str | None, Subgroup] = field(default_factory=dict)

    @property
    def subgroups(self) -> list[Subgroup]:
        """Largest first."""
        return sorted(self.subgroup_by_value.values(), key=lambda item: (-item.pending, -item.total, item.value or ""))

    @property
    def total(self) -> int:
        return sum(subgroup.total for subgroup in self.subgroup_by_value.values())

    @property
    def pending(self) -> int:
        return sum(subgroup.pending for subgroup in self.subgroup_by_value.values())

    @property
    def twins(self) -> int:
        return sum(subgroup.twins for subgroup in self.subgroup_by_value.values())

    @property
    def pending_twins(self) -> int:
        return sum(subgroup.pending_twins for subgroup in self.subgroup_by_value.values())

    @property
    def evidence(self) -> list[tuple[Finding, int]]:
        return self.finding_counts.most_common()


def filter_candidates(catalog: Catalog, run: ResyncRun | None, filters: Mapping[str, Any]) -> QuerySet[Candidate]:
    """The candidates of `run`, or of the queue of deletes. None matches anything. Raises InvalidInput."""
    candidates = Candidate.objects.filter(run=run)
    for name, value in filters.items():
        grouped_lists = [schema.name for schema in catalog.values() if schema.definition.group_by == name]
        if name not in (*_LOOKUP_BY_FILTER, "has_twin", "in_use") and not grouped_lists:
            raise InvalidInput(f"`{name}` is not a filter. Use {', '.join(_LOOKUP_BY_FILTER)}, has_twin or in_use.")
        if value is None:
            continue
        if name == "type" and value not in catalog:
            raise InvalidInput(f"type: there is no list named {value!r}.")
        if name == "has_twin":
            candidates = candidates.filter(twin__isnull=not value)
        elif name == "in_use":
            candidates = filter_by_usage(candidates, is_used=value)
        elif name in _LOOKUP_BY_FILTER:
            candidates = candidates.filter(**{_LOOKUP_BY_FILTER[name]: value})
        else:
            candidates = candidates.filter(type__in=grouped_lists, group_value=str(value))
    return candidates


def filter_by_usage(candidates: QuerySet[Candidate], *, is_used: bool) -> QuerySet[Candidate]:
    """A candidate whose usage has not been counted yet matches neither value."""
    return candidates.filter(usage_count__gt=0) if is_used else candidates.filter(usage_count=0)


def summarize_candidates(catalog: Catalog, candidates: QuerySet[Candidate]) -> str:
    """What a decision covers, such as "Cities in Germany: Bonn, Köln, Ulm and 9 more"."""
    scopes = candidates.order_by().values_list("type").annotate(Count("group_value", distinct=True), Max("group_name"))
    titles = [
        catalog[name].title + {0: "", 1: f" in {group_name}"}.get(group_count, f" in {group_count:,} groups")
        for name, group_count, group_name in scopes
    ]
    names = list(candidates.order_by("pk").values_list("name", flat=True)[:MAX_SUMMARIZED_NAMES])
    remaining_count = candidates.count() - len(names)
    return f"{', '.join(titles)}: {', '.join(names)}{f' and {remaining_count:,} more' if remaining_count else ''}"


def get_decisions(run: ResyncRun | None) -> QuerySet[Decision]:
    standing = Candidate.objects.filter(decision=OuterRef("pk"), resolution=OuterRef("resolution"))
    if run and run.status == RunStatus.CANCELLED:
        standing = standing.filter(resolution=Resolution.ARCHIVED)
    decisions = Decision.objects.filter(run=run, resolved__gt=0).select_related("actor", "undone_by", "approved_by")
    return decisions.annotate(can_be_undone=Exists(standing))


def add_evidence(candidates: QuerySet[Candidate]) -> QuerySet[Candidate]:
    earlier = Candidate.objects.filter(entry=OuterRef("entry"), run__isnull=False, pk__lt=OuterRef("pk"))
    related = candidates.select_related("twin", "resolved_by")
    return related.annotate(earlier_runs=ArraySubquery(earlier.order_by("run_id").values("run")))


def group_candidates(catalog: Catalog, candidates: QuerySet[Candidate]) -> list[Group]:
    rows = candidates.values_list("type", "recommendation", "finding", "group_value").annotate(
        Max("group_name"),
        Count("pk"),
        pending=Count("pk", filter=Q(resolution=Resolution.PENDING)),
        twins=Count("twin"),
        pending_twins=Count("twin", filter=Q(resolution=Resolution.PENDING)),
    )
    groups: dict[tuple[str, str], Group] = {}
    for list_name, recommendation, finding, value, name, total, pending, twins, pending_twins in rows.order_by():
        group = groups.setdefault((list_name, recommendation), Group(list_name, Recommendation(recommendation)))
        group.finding_counts[Finding(finding)] += total
        subgroup = group.subgroup_by_value.setdefault(value, Subgroup(value, name))
        subgroup.total += total
        subgroup.pending += pending
        subgroup.twins += twins
        subgroup.pending_twins += pending_twins
    return [groups[name, value] for name in catalog for value in Recommendation.values if (name, value) in groups]


def get_group_fields(catalog: Catalog, list_names: Iterable[str]) -> list[str]:
    """The `group_by` fields of these lists and of those that share their runs. Reports have a column for each."""
    names = {member for name in list_names for member in catalog.get_run_group(name)}
    fields = (schema.definition.group_by for schema in catalog.values() if schema.name in names)
    return list(dict.fromkeys(filter(None, fields)))


def build_report_response(catalog: Catalog, candidates: QuerySet[Candidate], filename: str) -> StreamingHttpResponse:
    group_fields = get_group_fields(catalog, candidates.order_by().values_list("type", flat=True).distinct() or catalog)
    # A reference has its id, such as `country_id`, and the name behind it, `country`.
    group_columns = [
        (column, name, attribute)
        for name in group_fields
        for column, attribute in {name.removesuffix("_id"): "group_name", name: "group_value"}.items()
    ]
    group_columns.sort(key=lambda item: (group_fields.index(item[1]), item[0] != item[1]))

    def iter_rows() -> Iterator[list[object]]:
        for item in add_evidence(candidates).order_by("pk").iterator():
            group_by = catalog[item.type].definition.group_by
            yield [
                *(item.run_id, item.type, item.external_id, item.name),
                *(getattr(item, attribute) if name == group_by else None for _, name, attribute in group_columns),
                *(item.last_event_at, " ".join(map(str, item.earlier_runs)), item.twin_external_id),  # type: ignore[attr-defined]
                *(item.recommendation, item.get_finding_display(), item.resolution),
                *(item.resolved_by and item.resolved_by.username, item.resolved_at, item.reason),
                *(item.twin_reason, item.usage_count),
            ]

    header = [
        *("run", "type", "id", "name", *(column for column, _, _ in group_columns)),
        *("last_sign_of_life", "earlier_runs", "twin_id", "recommendation", "evidence", "resolution"),
        *("resolved_by", "resolved_at", "reason", "twin_reason", "usage_count"),
    ]
    return build_csv_response(filename, header, iter_rows())
