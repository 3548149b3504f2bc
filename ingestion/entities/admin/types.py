"""Entity types, and the sources that have loaded each."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet, Sum
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.safestring import SafeString
from unfold.admin import TabularInline
from unfold.decorators import action

from core.accounts.roles import Permission, get_request_user
from core.web.admin.base import EditableAdmin, get_admin_url
from core.web.admin.forms import IdempotentForm
from core.web.html import render_link
from ingestion.entities.admin.forms import AttributeFormSet
from ingestion.entities.admin.job_actions import JobActionsAdmin
from ingestion.entities.models import Attribute, EntityType, Record, RecordSource
from ingestion.entities.services.definitions import define_type
from ingestion.entities.services.loads import start_removal


class AttributeInline(TabularInline):
    model = Attribute
    formset = AttributeFormSet
    hide_title = True

    def get_extra(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> int:
        return 0 if obj else 3

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(Permission.VIEW)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(Permission.ADMINISTER)

    has_add_permission = has_delete_permission = has_change_permission


@admin.register(EntityType)
class EntityTypeAdmin(JobActionsAdmin, EditableAdmin):
    list_display = ("name", "label", "display_attribute_names", "display_record_count")
    fields = ("name", "label", "unique_sources")
    inlines = (AttributeInline,)
    empty_state = "Add a type, such as product, with its attributes. Then load a file of records from each source."

    def get_queryset(self, request: HttpRequest) -> QuerySet[EntityType]:
        types = EntityType.objects.order_by("name").prefetch_related("attributes")
        return types.annotate(total=Sum("sources__record_count", default=0))

    @admin.display(description="attributes")
    def display_attribute_names(self, entity_type: EntityType) -> str:
        return ", ".join(attribute.name for attribute in entity_type.attributes.all())

    @admin.display(description="records")
    def display_record_count(self, entity_type: Any) -> SafeString:
        return _render_records_link(f"entity_type__id__exact={entity_type.pk}", entity_type.total)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> tuple[str, ...]:
        # References, jobs and scripts know a type by its name.
        return ("name",) if obj else ()

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_administer_permission(request) and not (obj and obj.sources.exists())

    # `define_type` saves the type with its attributes and audits that, so the admin's own steps are left empty.
    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        [attributes] = formsets
        saved = define_type(
            definition=form.instance,
            attributes=attributes.get_attributes(),
            previous_names=attributes.get_previous_names(),
            acting_user=get_request_user(request),
        )
        form.instance.pk = saved.pk

    def _leave_to_define_type(self, *args: Any, **kwargs: Any) -> Any:
        return None

    save_model = construct_change_message = log_addition = log_change = _leave_to_define_type


@admin.register(RecordSource)
class RecordSourceAdmin(JobActionsAdmin):
    list_display = ("name", "entity_type", "display_records", "loaded_at")
    list_filter = ("entity_type",)
    list_select_related = ("entity_type",)
    fields = ("name", "entity_type", "display_records", "loaded_at")
    readonly_fields = ("display_records",)
    actions_row = actions_detail = ("remove",)
    empty_state = "A source appears here once a file of its records has been loaded."

    @admin.display(description="records", ordering="record_count")
    def display_records(self, source: RecordSource) -> SafeString:
        return _render_records_link(f"from={source.pk}", source.record_count)

    @action(description="Remove its records", url_path="remove", permissions=["administer"])
    def remove(self, request: HttpRequest, object_id: str) -> HttpResponse:
        source = self.get_object_or_404(request, object_id)
        assertions = source.entity_type.assertions.filter(source=source.name).count()
        return self.render_confirmation(
            request,
            title=f"Remove {source}?",
            text=[
                f"This deletes {source.record_count:,} records and {assertions:,} assertions, with their relationships "
                "and matches. It cannot be undone, but the files can be loaded again."
            ],
            button=f"Remove {source.record_count:,} records",
            dangerous=True,
            form_class=IdempotentForm,
            perform=lambda data: redirect(start_removal(source=source, acting_user=get_request_user(request), **data)),
        )


def _render_records_link(query: str, count: int) -> SafeString:
    return render_link(f"{get_admin_url(Record)}?{query}", f"{count:,}")
