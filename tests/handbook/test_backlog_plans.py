"""A batch reads only its own part of a backlog, whatever PostgreSQL's statistics say about the table."""

import pytest
from django.db import connection

from handbook.models import Conflict, DeadLetter, WaitingEvent
from tests.handbook.support import define_list, deliver_messages, make_row

DEFINITION = """
    name = "unit"
    source = { type = "kafka", topic = "units" }
    [fields]
    name = { kind = "text", required = true }
    code = { kind = "identifier", unique = true }
    parent_id = { kind = "reference", to = "unit" }
"""
BACKLOG_SIZE, BATCH_SIZE = 3_000, 100
COUNT_READ_ROWS = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE oid = %(table)s::regclass OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = %(table)s::regclass)
"""


def deliver_units(ids, **values):
    deliver_messages(*(make_row("unit", **{"id": id, "name": "Unit", "code": f"C{id}", **values}) for id in ids))


def hold_rows(ids):
    deliver_messages(*(make_row("unit", id=id, name="Unit", parent_id=-1 - id // 1000) for id in ids))


def reject_rows(ids):
    deliver_units(ids, name=None)


def open_conflicts(ids):
    deliver_units(ids, version=5)
    deliver_units(ids, version=2, name="Renamed")


def analyze_table(model):
    connection.cursor().execute(f"ANALYZE {model._meta.db_table}")


def count_read_rows(model):
    with connection.cursor() as cursor:
        cursor.execute(COUNT_READ_ROWS, {"table": model._meta.db_table})
        return cursor.fetchone()[0]


@pytest.mark.parametrize("are_statistics_current", [True, False])
@pytest.mark.parametrize(
    ("model", "add_backlog"), [(WaitingEvent, hold_rows), (DeadLetter, reject_rows), (Conflict, open_conflicts)]
)
def test_a_batch_of_other_rows_does_not_read_the_backlog(db, model, add_backlog, are_statistics_current):
    define_list(DEFINITION)
    earlier_ids = range(BACKLOG_SIZE, BACKLOG_SIZE + BATCH_SIZE)
    add_backlog(earlier_ids)
    deliver_units(earlier_ids, version=9)
    analyze_table(model)
    add_backlog(range(BACKLOG_SIZE))
    assert model.objects.count() >= BACKLOG_SIZE
    if are_statistics_current:
        analyze_table(model)

    count_before = count_read_rows(model)
    deliver_units(range(2 * BACKLOG_SIZE, 2 * BACKLOG_SIZE + BATCH_SIZE))

    assert count_read_rows(model) - count_before < BACKLOG_SIZE / 2
