"""Pages and API reads with 200 lists, beside the same with the built-in lists and one more."""

from collections.abc import Iterator

from django.urls import reverse

from benchmarks.cities import CityReplicaBuilder, apply_rows
from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from benchmarks.web import get_user_with_role
from core.web.admin.base import get_admin_url
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import parse_definition
from handbook.models import Conflict, DeadLetter, Entry, PublisherState, ReferenceList, ResyncRun
from handbook.replica.history import get_last_change_id
from handbook.services.definitions import define_list

LIST_COUNTS = (6, 200)
ROWS_PER_LIST = 500
FIELDS = {
    "name": {"kind": "text", "required": True},
    "code": {"kind": "identifier", "unique": True},
    "country_id": {"kind": "reference", "to": "country"},
}


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    CityReplicaBuilder(bench.scale).grow_to(1)
    scaling = ScalingRecorder(bench)
    for size, list_count in zip(SIZE_FACTORS, LIST_COUNTS, strict=True):
        for number in range(len(get_catalog()), list_count):
            _create_list(f"list_{number}", bench.scale_count(ROWS_PER_LIST))
        check_equal("lists", len(get_catalog()), list_count)
        # No publisher runs, and the status of a list counts its unpublished changes.
        PublisherState.objects.update(published_id=get_last_change_id())
        scaling.measure_pages(size, _get_page_paths(), "pages")
        scaling.measure_pages(size, _get_api_paths(), "api")
    yield from scaling.build_results()


def _create_list(name: str, row_count: int) -> None:
    document = {"name": name, "fields": FIELDS, "source": {"type": "kafka", "topic": f"source.{name}"}}
    define_list(definition=parse_definition(document), acting_user=get_user_with_role("Administrator"))
    country_id = Entry.objects.filter(type="country").earliest("key").external_id
    rows = ({"id": id, "name": f"Row {id}", "code": f"C{id}", "country_id": country_id} for id in range(row_count))
    apply_rows(name, rows)
    check_equal(f"entries of {name}", Entry.objects.filter(type=name).count(), row_count)


def _get_page_paths() -> dict[str, str]:
    models = (ReferenceList, ResyncRun, Conflict, DeadLetter)
    return {str(model._meta.verbose_name_plural): get_admin_url(model) for model in models} | {
        "home": "/admin/",
        "deletes": reverse("lists:deletes"),
        "cities": reverse("lists:entries", args=["city"]),
        "a user-defined list": reverse("lists:entries", args=["list_5"]),
        "an entry of it": reverse("lists:entry", args=["list_5", "0"]),
        "a country that every list refers to": Entry.objects.filter(type="country").earliest("key").get_absolute_url(),
    }


def _get_api_paths() -> dict[str, str]:
    return {
        "metrics": "/metrics",
        "sync state": "/api/v1/admin/handbook/sync-state",
        "a page of cities": "/api/v1/handbook/city",
        "type-ahead": "/api/v1/handbook/list_5?q=row&limit=20",
        "by id": "/api/v1/handbook/list_5/0",
        "by code": "/api/v1/handbook/list_5?code=C0",
    }
