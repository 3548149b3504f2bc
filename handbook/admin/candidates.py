"""Candidates row by row, and the pages that decide a group of them."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import BigIntegerField, Max, Model, Q, QuerySet
from django.db.models.functions import Coalesce
from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from unfold.contrib.filters.admin import DropdownFilter
from unfold.decorators import action

from core.errors import InvalidInput
from core.web.admin.base import ReadOnlyAdmin
from core.web.html import render_link
from handbook.admin.decisions import DELETE_QUEUE, Verb, confirm_decision, confirm_undo, get_review_url
from handbook.admin.shared import build_badge_column, render_entry_link
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import normalize_search_text
from handbook.models import Approval, Candidate, Decision, ResyncRun, RunProgress
from handbook.models.states import Mode, Resolution
from handbook.resync import candidates

GROUP_FILTERS = ("type", "recommendation", "group")
MAX_FILTER_CHOICES = 500
MAX_ID_DIGITS = 18


class CandidateFilter(DropdownFilter):
    def has_output(self) -> bool:
        """Django does not apply a filter that has no output, so a value without choices would select every row."""
        return bool(self.lookup_choices or self.value())


class RunFilter(CandidateFilter):
    title = parameter_name = "run"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        runs = ResyncRun.objects.filter(mode=Mode.RECONCILIATION)[:MAX_FILTER_CHOICES]
        return [(DELETE_QUEUE, "Queue of deletes"), *((str(run.pk), str(run)) for run in runs)]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        return queryset.filter(run=_get_run(value)) if (value := self.value()) else queryset


class ListFilter(CandidateFilter):
    title, parameter_name = "list", "type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        """The lists that have had a candidate, without reading every report."""
        reported = RunProgress.objects.filter(candidates__gt=0).values_list("type")
        names = {name for (name,) in reported.union(Candidate.objects.filter(run=None).values_list("type"))}
        return [(schema.name, schema.title) for schema in get_catalog().values() if schema.name in names]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        return queryset.filter(type=self.value()) if self.value() else queryset


class GroupFilter(CandidateFilter):
    title = parameter_name = "group"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        rows = Candidate.objects.filter(Q(resolution=Resolution.PENDING, group_value__isnull=False))
        rows = rows.filter(type=request.GET["type"]) if request.GET.get("type") else rows
        choices = dict(
            rows.values_list("group_value").annotate(label=Max("group_name")).order_by("label")[:MAX_FILTER_CHOICES]
        )
        if value := request.GET.get("group"):
            choices.setdefault(value, value)
        return list(choices.items())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        return queryset.filter(group_value=self.value()) if self.value() else queryset


class ResolutionFilter(CandidateFilter):
    title = parameter_name = "resolution"
    all_option = ["", "Any but withdrawn"]

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return Resolution.choices

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        if self.value():
            return queryset.filter(resolution=self.value())
        return queryset.exclude(resolution=Resolution.WITHDRAWN)


class UsageFilter(CandidateFilter):
    title = parameter_name = "usage"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("used", "In use"), ("unused", "Not in use")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        return candidates.filter_by_usage(queryset, is_used=self.value() != "unused") if self.value() else queryset


class ApprovalFilter(CandidateFilter):
    """Shown only when an approval's page links to it."""

    title = parameter_name = "approval"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(value, f"Approval {value}")] if (value := request.GET.get("approval")) else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Candidate]) -> QuerySet[Candidate]:
        if not (value := self.value()):
            return queryset
        return queryset.filter(pk__in=_get_row_or_404(Approval, "approval", value).candidate_ids)


@admin.register(Candidate)
class CandidateAdmin(ReadOnlyAdmin):
    list_display = (
        "render_candidate",
        build_badge_column("recommendation"),
        "render_evidence",
        "format_usage",
        "render_resolution",
    )
    list_display_links = None
    list_filter = (
        ResolutionFilter,
        RunFilter,
        ListFilter,
        GroupFilter,
        "recommendation",
        ("twin", admin.EmptyFieldListFilter),
        "twin_reason",
        UsageFilter,
        "finding",
        ApprovalFilter,
    )
    list_filter_submit = True
    search_fields = ("name",)
    ordering = ("-id",)
    sortable_by = ("format_usage",)
    actions = ("archive", "replace", "keep", "download")
    empty_state = "Entries that the source deleted, or did not send during a reconciliation, are listed here."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Candidate]:
        return candidates.add_evidence(Candidate.objects.select_related("entry"))

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Candidate], search_term: str
    ) -> tuple[QuerySet[Candidate], bool]:
        if term := search_term.strip().strip('"'):
            queryset = queryset.filter(
                Q(search_name__contains=normalize_search_text(term) or term) | Q(external_id=term)
            )
        return queryset, False

    def get_urls(self) -> list[URLPattern]:
        """Each page takes a run's id, or `deletes`, as the query parameter `run`. `undo` takes `decision`."""
        pages = [
            path(f"{name}/", self.admin_site.admin_view(getattr(self, name)), name=f"handbook_candidate_{name}")
            for name in ("archive_group", "replace_group", "keep_group", "download_group", "undo")
        ]
        return [*pages, *super().get_urls()]

    @admin.display(description="candidate")
    def render_candidate(self, candidate: Candidate) -> str:
        review = f"Run {candidate.run_id}" if candidate.run_id else "Deletes"
        return format_html(
            '<div>{}<br><span class="rd-muted">{}</span>{}</div>',
            render_link(candidate.entry.get_absolute_url(), candidate),
            f"{candidate.group_name} · " if candidate.group_name else "",
            render_link(get_review_url(candidate.run_id), review),
        )

    @admin.display(description="evidence")
    def render_evidence(self, candidate: Any) -> str:
        lines = format_html("{}", candidate.get_finding_display())
        if candidate.twin_id:
            twin = render_entry_link(candidate.twin) or f"{candidate.twin_external_id}, which is not applied yet"
            lines += format_html("<br>Twin: {}. {}.", twin, candidate.get_twin_reason_display())
        if candidate.earlier_runs:
            lines += format_html("<br>Also missing in run {}.", ", ".join(map(str, candidate.earlier_runs)))
        if candidate.last_event_at:
            lines += format_html(
                '<br><span class="rd-muted">Last received {}</span>', f"{candidate.last_event_at:%F %R}"
            )
        return format_html("<div>{}</div>", lines)

    @admin.display(description="usage", ordering=Coalesce("usage_count", 0, output_field=BigIntegerField()))
    def format_usage(self, candidate: Candidate) -> str | None:
        if candidate.usage_count:
            return render_link(candidate.entry.get_absolute_url(), f"{candidate.usage_count:,}")
        return None if candidate.usage_count is None else "0"

    @admin.display(description="decided")
    def render_resolution(self, candidate: Candidate) -> str:
        badge = build_badge_column("resolution")(candidate)
        if not candidate.resolved_at:
            return badge
        actor = f"{candidate.resolved_by}, " if candidate.resolved_by else ""
        return format_html(
            "<div>{}<br>{}{}. {}</div>", badge, actor, f"{candidate.resolved_at:%F %R}", candidate.reason
        )

    @admin.action(description="Archive the selected candidates", permissions=["decide"])
    def archive(self, request: HttpRequest, selection: QuerySet[Candidate]) -> HttpResponse | None:
        return self._decide_selection(request, selection, "Archive")

    @admin.action(description="Replace the selected candidates with their twins", permissions=["decide"])
    def replace(self, request: HttpRequest, selection: QuerySet[Candidate]) -> HttpResponse | None:
        return self._decide_selection(request, selection, "Replace")

    @admin.action(description="Keep the selected candidates", permissions=["decide"])
    def keep(self, request: HttpRequest, selection: QuerySet[Candidate]) -> HttpResponse | None:
        return self._decide_selection(request, selection, "Keep")

    @admin.action(description="Download the selected candidates as CSV", permissions=["view"])
    def download(self, request: HttpRequest, selection: QuerySet[Candidate]) -> StreamingHttpResponse:
        rows = Candidate.objects.filter(pk__in=selection.values("pk"))
        return candidates.build_report_response(get_catalog(), rows, "candidates.csv")

    @action(permissions=["decide"])
    def archive_group(self, request: HttpRequest) -> HttpResponse:
        return self._decide_group(request, "Archive")

    @action(permissions=["decide"])
    def replace_group(self, request: HttpRequest) -> HttpResponse:
        return self._decide_group(request, "Replace")

    @action(permissions=["decide"])
    def keep_group(self, request: HttpRequest) -> HttpResponse:
        return self._decide_group(request, "Keep")

    @action(permissions=["view"])
    def download_group(self, request: HttpRequest) -> StreamingHttpResponse:
        run_id, rows = _get_group(request)
        filename = f"run-{run_id}-candidates.csv" if run_id else "deletes.csv"
        return candidates.build_report_response(get_catalog(), rows, filename)

    @action(permissions=["decide"])
    def undo(self, request: HttpRequest) -> HttpResponse:
        return confirm_undo(self, request, _get_row_or_404(Decision, "decision", request.GET.get("decision", "")))

    def _decide_group(self, request: HttpRequest, verb: Verb) -> HttpResponse:
        run_id, rows = _get_group(request)
        return confirm_decision(self, request, run_id, rows, verb, get_review_url(run_id))

    def _decide_selection(
        self, request: HttpRequest, selection: QuerySet[Candidate], verb: Verb
    ) -> HttpResponse | None:
        pending = Candidate.objects.filter(pk__in=selection.values("pk"), resolution=Resolution.PENDING)
        match list(pending.order_by().values_list("run", flat=True).distinct()):
            case [run_id]:
                return confirm_decision(self, request, run_id, selection, verb)
            case []:
                messages.warning(request, "Nothing was changed: none of the selected candidates is pending.")
            case _:
                messages.error(request, "A decision covers one run, or the queue of deletes. Filter by run first.")
        return None


def _get_group(request: HttpRequest) -> tuple[int | None, QuerySet[Candidate]]:
    run = _get_run(request.GET.get("run", DELETE_QUEUE))
    try:
        rows = candidates.filter_candidates(get_catalog(), run, {name: request.GET.get(name) for name in GROUP_FILTERS})
    except InvalidInput as error:
        raise Http404(str(error)) from None
    return run.pk if run else None, rows


def _get_run(value: str) -> ResyncRun | None:
    return None if value == DELETE_QUEUE else _get_row_or_404(ResyncRun, "run", value)


def _get_row_or_404[Row: Model](model: type[Row], noun: str, text_id: str) -> Row:
    row_id = int(text_id) if text_id.isdecimal() and len(text_id) <= MAX_ID_DIGITS else None
    if row := model._default_manager.filter(pk=row_id).first():
        return row
    raise Http404(f"There is no {noun} {text_id[:50]!r}.")
