"""Records, assertions and relationships."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from core.accounts.roles import get_request_user
from core.web.admin.base import ReadOnlyAdmin, get_admin_url
from core.web.admin.forms import ReasonForm
from core.web.html import render_link
from ingestion.entities.admin.job_actions import JobActionsAdmin
from ingestion.entities.list_usage import find_linking_records
from ingestion.entities.models import Assertion, Record, RecordSource, Relationship, build_any_source_filter
from ingestion.entities.services.assertions import withdraw_assertions

MAX_DISPLAYED_RELATIONSHIPS = 50


class SourceFilter(admin.SimpleListFilter):
    title = "source"
    parameter_name = "from"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        self.sources = {str(source.pk): source for source in RecordSource.objects.select_related("entity_type")}
        return [(source_id, str(source)) for source_id, source in self.sources.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (source_id := self.value()):
            return queryset
        source = self.sources.get(source_id)
        return queryset.filter(entity_type=source.entity_type_id, source=source.name) if source else queryset.none()


class QualityFilter(admin.SimpleListFilter):
    title = parameter_name = "quality"
    BANDS = {
        "full": ("100%", Q(quality=1)),
        "fair": ("50% or more, with problems", Q(quality__gte=0.5, quality__lt=1)),
        "poor": ("Under 50%", Q(quality__lt=0.5)),
        "none": ("Not scored", Q(quality=None)),
    }

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, label) for name, (label, _) in self.BANDS.items()]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> QuerySet[Record]:
        band = self.BANDS.get(self.value() or "")
        return queryset.filter(band[1]) if band else queryset


class LinkedEntryFilter(admin.SimpleListFilter):
    """Shown only for a URL from `build_linking_records_url`."""

    title = "linked entry"
    parameter_name = "links_to"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(key, key.replace(":", " ", 1))] if (key := self.value()) else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Record]) -> QuerySet[Record]:
        list_name, _, entry_id = (self.value() or "").partition(":")
        return queryset & find_linking_records(list_name, [entry_id])


@admin.register(Record)
class RecordAdmin(JobActionsAdmin):
    list_display = ("key", "label", "entity_type", "source", "display_score")
    list_display_links = ("key", "label")
    list_filter = ("entity_type", SourceFilter, QualityFilter, LinkedEntryFilter)
    # The order of the one index; any other would sort the whole table.
    ordering = ("entity_type_id", "source", "key")
    sortable_by = ()
    list_select_related = ()
    search_fields = ("label",)
    search_help_text = "A key, or words of a label"
    fields = readonly_fields = ("entity_type", "source", "key", "display_score", "display_contents")
    empty_state = "Define an entity type, then load a file of records."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Record]:
        return Record.objects.prefetch_related("entity_type")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if search_term and (by_key := queryset.filter(build_any_source_filter(), key=search_term.strip())).exists():
            return by_key, False
        results: tuple[Any, bool] = super().get_search_results(request, queryset, search_term)
        return results

    @admin.display(description="quality")
    def display_score(self, record: Record) -> str:
        return "Not scored" if record.quality is None else f"{record.quality:.0%}"

    @admin.display(description="values")
    def display_contents(self, record: Record) -> SafeString:
        names = record.entity_type.attributes.values_list("name", flat=True)
        values = dict.fromkeys(names) | record.attributes
        context = {
            "record": record,
            "values": [(name, value, name in names) for name, value in values.items() if name in names or value],
            "outgoing": _summarize_relationships(record, "from_record"),
            "incoming": _summarize_relationships(record, "to_record"),
        }
        return render_to_string("admin/entities/record.html", context)


def _summarize_relationships(record: Record, end: str) -> dict[str, Any]:
    """Return the first relationships whose `end` is `record`, and the URL of the list of all if there are more."""
    relationships = Relationship.objects.filter(**{end: record}).select_related("assertion", "from_record", "to_record")
    rows = list(relationships[: MAX_DISPLAYED_RELATIONSHIPS + 1])
    url = f"{get_admin_url(Assertion)}?{end}={record.pk}" if len(rows) > MAX_DISPLAYED_RELATIONSHIPS else None
    return {"rows": rows[:MAX_DISPLAYED_RELATIONSHIPS], "url": url}


class FromRecordFilter(admin.SimpleListFilter):
    """Shown only when a record's page links to it."""

    title = "from record"
    parameter_name = "from_record"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        record_id = request.GET.get(self.parameter_name, "")
        self.record = Record.objects.filter(pk=record_id).first() if record_id.isdecimal() else None
        return [(record_id, str(self.record or "Unknown"))] if record_id else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Assertion]) -> QuerySet[Assertion]:
        condition = {f"relationship__{self.parameter_name}": self.record}
        return queryset.filter(**condition) if self.record else queryset.none()


class ToRecordFilter(FromRecordFilter):
    title = "to record"
    parameter_name = "to_record"


class ResolutionFilter(admin.SimpleListFilter):
    title = parameter_name = "resolved"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("yes", "Yes"), ("no", "No")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Assertion]) -> QuerySet[Assertion]:
        conditions = {"yes": Q(relationship__isnull=False), "no": Q(unresolved__isnull=False)}
        return queryset.filter(conditions.get(self.value() or "", Q()))


@admin.register(Assertion)
class AssertionAdmin(ReadOnlyAdmin):
    list_display = (
        "from_key",
        "kind",
        "to_key",
        "to_type",
        "entity_type",
        "source",
        "is_derived",
        "display_resolved_to",
    )
    list_filter = (
        SourceFilter,
        ResolutionFilter,
        "is_derived",
        FromRecordFilter,
        ToRecordFilter,
    )
    actions = ("withdraw_selected",)
    list_select_related = ()
    ordering = ("-id",)
    sortable_by = ()
    search_fields = ("from_key",)
    search_help_text = "The key that it starts from"
    empty_state = "Load a file with the columns from, kind and to, or derive assertions from reference attributes."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Assertion]:
        return Assertion.objects.prefetch_related("entity_type", "relationship__to_record")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        return queryset.filter(
            build_any_source_filter(), from_key=search_term.strip()
        ) if search_term else queryset, False

    @admin.action(description="Withdraw the selected assertions", permissions=["operate"])
    def withdraw_selected(self, request: HttpRequest, assertions: QuerySet[Assertion]) -> HttpResponse:
        count = assertions.count()

        def withdraw(data: dict[str, Any]) -> str:
            withdrawn_count = withdraw_assertions(
                assertions=assertions, reason=data["reason"], acting_user=get_request_user(request)
            )
            return f"Withdrew {withdrawn_count:,} of the assertions."

        return self.render_confirmation(
            request,
            title="Withdraw assertions?",
            text=[f"This deletes the selected assertions ({count:,}) and their relationships."],
            button="Withdraw",
            dangerous=True,
            form_class=ReasonForm,
            perform=withdraw,
        )

    @admin.display(description="resolved to")
    def display_resolved_to(self, assertion: Assertion) -> str:
        try:
            record = assertion.relationship.to_record
        except Relationship.DoesNotExist:
            return "Not resolved"
        return render_link(get_admin_url(record), record)
