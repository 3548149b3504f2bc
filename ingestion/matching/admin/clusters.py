"""Clusters: the golden record, the records behind it, and every supplier's offer."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import OuterRef, QuerySet, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from core.accounts.roles import Permission, get_request_user, require_permission
from core.errors import InvalidInput
from core.pluralization import format_count
from core.web.admin.base import get_admin_url
from core.web.admin.forms import ReasonForm
from ingestion.entities.models import Record, build_any_source_filter
from ingestion.matching.admin.downloads import DownloadAdmin
from ingestion.matching.models import Cluster, Member, RecordKey
from ingestion.matching.services.decisions import exclude_record
from ingestion.matching.services.golden import merge_records
from ingestion.sweeps.offers.queries import get_record_offers

MAX_DISPLAYED_RECORDS = 200


class ExclusionForm(ReasonForm):
    # The other records as they were when the page was rendered, since a reclassification can change the cluster.
    other_ids = forms.RegexField(r"\A[0-9]{1,18}(,[0-9]{1,18})*\Z", widget=forms.HiddenInput)


@admin.register(Cluster)
class ClusterAdmin(DownloadAdmin):
    list_display = ("id", "get_label", "size", "entity_type")
    list_display_links = ("id", "get_label")
    list_filter = ("entity_type",)
    list_select_related = ()
    ordering = ("-size", "id")
    sortable_by = ()
    search_fields = ("id",)
    search_help_text = "A cluster's id, a record's key, or part of a label"
    actions_list = ("download",)
    empty_state = "Clusters appear once a type has been matched: see Matched types."

    def get_queryset(self, request: HttpRequest) -> QuerySet[Cluster]:
        members = Member.objects.filter(cluster=OuterRef("pk")).order_by("record__source", "record__key")
        return Cluster.objects.prefetch_related("entity_type").annotate(
            label=Subquery(members.values("record__label")[:1])
        )

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> tuple[Any, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        ids = list(Record.objects.filter(build_any_source_filter(), key=term).values_list("member__cluster", flat=True))
        if term.isdecimal() and len(term) < 19:
            ids.append(int(term))
        if (exact := queryset.filter(pk__in=ids)).exists():
            return exact, False
        return queryset.filter(pk__in=Member.objects.filter(record__label__icontains=term).values("cluster")), False

    @admin.display(description="first record")
    def get_label(self, cluster: Any) -> str:
        return str(cluster.label or "Its records have been removed")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> HttpResponse:
        self.require_view_permission(request)
        if "exclude" in request.GET or request.method == "POST":
            require_permission(get_request_user(request), Permission.OPERATE)
            return self._confirm_exclusion(request, object_id)
        if not (cluster := self.get_object(request, object_id)):
            messages.info(request, f"There is no cluster {object_id}. If it was merged, search for a record's key.")
            return redirect(get_admin_url(Cluster))
        records = list(Record.objects.filter(member__cluster=cluster).order_by("source", "key"))
        kinds = dict(cluster.entity_type.attributes.values_list("name", "kind"))
        golden, displayed_records = merge_records(records, kinds) if records else None, records[:MAX_DISPLAYED_RECORDS]
        return self.render_page(
            request,
            "admin/matching/cluster.html",
            title=golden.primary_record.label if golden else str(cluster),
            cluster=cluster,
            golden=golden,
            values=[(name, origin.attributes[name], origin) for name, origin in golden.provenance.items()]
            if golden
            else [],
            names=list(kinds),
            record_count=len(records),
            records=[(record, [record.attributes.get(name) for name in kinds]) for record in displayed_records],
            offers=get_record_offers(map(RecordKey.from_record, displayed_records)),
            can_decide=self.has_operate_permission(request),
        )

    def _confirm_exclusion(self, request: HttpRequest, cluster_id: str) -> HttpResponse:
        """Serve **Does not belong** for the record whose id is the query parameter `exclude`."""
        record_id = request.GET.get("exclude", "")
        record = Record.objects.filter(pk=record_id).first() if record_id.isdecimal() else None
        members = Member.objects.filter(cluster=int(cluster_id) if cluster_id.isdecimal() else None)
        member_ids = set(members.values_list("record", flat=True))
        if not record or (request.method == "GET" and (record.pk not in member_ids or len(member_ids) < 2)):
            messages.info(request, "That record is no longer in this cluster, or is its only record.")
            return redirect(request.path)
        record_key, other_ids = RecordKey.from_record(record), sorted(member_ids - {record.pk})

        def perform(data: dict[str, Any]) -> str:
            others = record.entity_type.records.filter(pk__in=data["other_ids"].split(","))
            if not others:
                raise InvalidInput("The other records of the cluster have been removed.")
            exclude_record(
                entity_type=record.entity_type.name,
                record=record_key,
                others=[RecordKey.from_record(other) for other in others],
                reason=data["reason"],
                acting_user=get_request_user(request),
            )
            return (
                f"Decided that {record_key} differs from {format_count(len(others), 'record')}. "
                "It leaves the cluster when the reclassification finishes."
            )

        return self.render_confirmation(
            request,
            title=f"Take {record_key} out of this cluster",
            text=[
                f"This decides that “{record.label}” differs from the {format_count(len(other_ids), 'other record')} "
                "in the cluster. Every later run obeys these decisions, until they are withdrawn."
            ],
            button="Take it out",
            form_class=ExclusionForm,
            initial={"other_ids": ",".join(map(str, other_ids))},
            back=request.path,
            perform=perform,
        )
