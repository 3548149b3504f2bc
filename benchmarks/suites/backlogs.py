"""What a misbehaving source leaves behind, for 10,000 rows and then 100,000: making it, its pages, and settling it."""

from collections.abc import Iterable, Iterator
from itertools import batched, count
from typing import Any

import orjson
from confluent_kafka import Message as KafkaMessage
from django.db.models import QuerySet
from django.urls import reverse

from benchmarks.harness import BenchmarkContext, BenchmarkResult, check_equal
from benchmarks.scaling import SIZE_FACTORS, ScalingRecorder
from benchmarks.web import get_user_with_role
from core.jobs.commands import wait_for_job
from core.web.admin.base import get_admin_url
from handbook.consumer.batch import decode_batch, process_batch
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import parse_definition
from handbook.models import Candidate, Conflict, DeadLetter, Entry, ListState, PublisherState, SourceTopic, WaitingEvent
from handbook.models.states import Resolution
from handbook.monitoring.status import get_open_conflicts, get_open_dead_letters
from handbook.replica.history import get_last_change_id
from handbook.replica.writer import BATCH_SIZE
from handbook.services import conflicts, dead_letters, deletes, review
from handbook.services.bulk import BulkResult
from handbook.services.definitions import define_list

BASE_ROW_COUNT = 10_000
CHILDREN_PER_PARENT = 10

type Row = dict[str, Any]


def run_suite(bench: BenchmarkContext) -> Iterator[BenchmarkResult]:
    scaling = ScalingRecorder(bench)
    with bench.start_process("worker", "jobs"):
        for size in SIZE_FACTORS:
            BacklogBenchmark(scaling, size).measure_operations()
    operations = [name.removesuffix(" x1") for name in bench.seconds if name.endswith(" x1")]
    yield from scaling.build_results(*(name for name in operations if name not in scaling.pages["pages"]))


class BacklogBenchmark:
    """The list has a parent and a unique code, which make each row's outcome depend on others."""

    def __init__(self, scaling: ScalingRecorder, size: int) -> None:
        self.scaling, self.size, self.list_name = scaling, size, f"unit{size}"
        self.row_count = size * scaling.bench.scale_count(BASE_ROW_COUNT)
        self.administrator, self._offsets = get_user_with_role("Administrator"), count()

    def measure_operations(self) -> None:
        self._define_list()
        SourceTopic.objects.create(name=self.list_name)
        self._measure_waiting_rows()
        self._measure_conflicts()
        self._measure_code_rotation()
        self._measure_placeholder()
        self._measure_dead_letters()
        with self._measure_time("add_field"):
            self._define_list(note={"kind": "text"})
        self._measure_deletes()

    def _measure_waiting_rows(self) -> None:
        root, *descendants = self._build_rows(version=5)
        self._deliver_rows("hold_children", reversed(descendants))
        self._check_count(WaitingEvent.objects.all(), self.row_count - 1)
        self._measure_pages("waiting rows", {"": get_admin_url(WaitingEvent)})
        self._deliver_rows("release_children", [root])
        self._check_count(Entry.objects.all(), self.row_count)
        subtree = f"/api/v1/handbook/{self.list_name}?descendants_of={self.row_count // 1000}"
        leaf = Entry.objects.get(type=self.list_name, external_id=descendants[-1]["id"]).get_absolute_url()
        self._measure_pages("hierarchy", {"subtree": subtree, "leaf": leaf})

    def _measure_conflicts(self) -> None:
        self._deliver_rows("open_conflicts", self._build_rows(version=2, name="Renamed"))
        self._check_count(get_open_conflicts(), self.row_count)
        self._measure_pages("conflicts", {"": get_admin_url(Conflict), "API": "/api/v1/admin/handbook/conflicts"})
        with self._measure_time("accept_conflicts"):
            _wait_for_result(conflicts.accept_conflicts(selection=get_open_conflicts(), acting_user=self.administrator))
        self._check_count(Entry.objects.filter(name="Renamed"), self.row_count)

    def _measure_code_rotation(self) -> None:
        """Every row takes the next one's code, so none can apply until the last has arrived."""
        rows = [row | {"code": f"C{(row['id'] + 1) % self.row_count}"} for row in self._build_rows(version=6)]
        self._deliver_rows("rotate_codes", rows)
        self._check_count(get_open_dead_letters(), 0)
        self._check_count(Entry.objects.exclude(name="Renamed"), self.row_count)

    def _measure_placeholder(self) -> None:
        """A tenth of the rows get the same code, and are then corrected in the same order."""
        placeholders = self._build_rows(version=7, code="N/A")[::10]
        self._deliver_rows("share_a_code", placeholders)
        self._check_count(get_open_dead_letters(), len(placeholders) - 1)
        self._deliver_rows("correct_codes", [row | {"version": 8, "code": f"D{row['id']}"} for row in placeholders])
        self._check_count(get_open_dead_letters(), 0)

    def _measure_dead_letters(self) -> None:
        self._deliver_rows("reject_rows", self._build_rows(version=9, name=None))
        paths = {"": get_admin_url(DeadLetter), "API": "/api/v1/admin/handbook/dead-letters"}
        self._measure_pages("dead letters", paths)
        options: dict[str, Any] = {"selection": get_open_dead_letters(), "acting_user": self.administrator}
        with self._measure_time("replay_dead_letters"):
            _wait_for_result(dead_letters.replay_dead_letters(**options))
        self._check_count(get_open_dead_letters(), self.row_count)
        with self._measure_time("discard_dead_letters"):
            _wait_for_result(dead_letters.discard_dead_letters(**options))
        self._check_count(get_open_dead_letters(), 0)

    def _measure_deletes(self) -> None:
        self._deliver_messages("queue_deletes", ((number, None) for number in range(self.row_count)))
        with self._measure_time("assess_deletes"):
            deletes.process_queued_deletes()
        self._measure_pages("deletes", {"": reverse("lists:deletes"), "API": "/api/v1/admin/handbook/deletes"})
        with self._measure_time("archive_deletes"):
            _, result = review.decide_candidates(
                run_id=None,
                selection=Candidate.objects.all(),
                resolution=Resolution.ARCHIVED,
                acting_user=self.administrator,
            )
            _wait_for_result(result)
        check_equal("archived entries", ListState.objects.get(type=self.list_name).archived, self.row_count)

    def _define_list(self, **further_fields: Row) -> None:
        fields = {
            "name": {"kind": "text", "required": True},
            "code": {"kind": "identifier", "unique": True},
            "parent_id": {"kind": "reference", "to": self.list_name},
        }
        source = {"type": "kafka", "topic": self.list_name}
        document = {"name": self.list_name, "fields": fields | further_fields, "source": source}
        define_list(definition=parse_definition(document), acting_user=self.administrator)

    def _build_rows(self, **values: Any) -> list[Row]:
        parent_ids = [None, *(number // CHILDREN_PER_PARENT for number in range(self.row_count - 1))]
        return [
            {"id": number, "name": f"Unit {number}", "code": f"C{number}", "parent_id": parent_id, **values}
            for number, parent_id in enumerate(parent_ids)
        ]

    def _deliver_rows(self, operation: str, rows: Iterable[Row]) -> None:
        self._deliver_messages(operation, ((row["id"], orjson.dumps(row)) for row in rows))

    def _deliver_messages(self, operation: str, ids_and_values: Iterable[tuple[int, bytes | None]]) -> None:
        """As the consumer does, but without Kafka."""
        messages = [
            KafkaMessage(topic=self.list_name, partition=0, offset=next(self._offsets), key=b"%d" % id, value=value)
            for id, value in ids_and_values
        ]
        with self._measure_time(operation):
            for batch in batched(messages, BATCH_SIZE, strict=False):
                process_batch(decode_batch(get_catalog(), batch), {self.list_name: 0})

    def _measure_time(self, operation: str) -> Any:
        return self.scaling.bench.measure_time(f"{operation} x{self.size}")

    def _measure_pages(self, subject: str, paths: dict[str, str]) -> None:
        if self.scaling.bench.is_selected("pages"):
            # This suite runs no publisher, and the home page would count what is unpublished.
            PublisherState.objects.update(published_id=get_last_change_id())
            paths |= {"home": "/admin/"}
            self.scaling.measure_pages(self.size, {f"{subject} {name}".strip(): path for name, path in paths.items()})

    def _check_count(self, rows: QuerySet[Any], expected: int) -> None:
        check_equal(f"rows of {rows.model.__name__}", rows.filter(type=self.list_name).count(), expected)


def _wait_for_result(result: BulkResult) -> None:
    if result.job:
        job = wait_for_job(result.job)
        check_equal(f"the error of a job that is {job.status}", job.error, "")
