"""A preview equals its load, and a load followed by its corrected errors file equals a load of the corrected file."""

import csv
import io
import random

import pytest

from handbook.files import loading
from tests.handbook.file_support import get_reasons, get_values
from tests.handbook.support import define_list

pytestmark = pytest.mark.django_db(transaction=True)

DEFINITION = """
name = "{name}"
[fields]
name = {{ kind = "text", required = true }}
price = {{ kind = "number" }}
stock = {{ kind = "integer", min = 0 }}
since = {{ kind = "date" }}
"""
RELATED_FIELDS = """
code = {{ kind = "identifier", unique = true }}
parent = {{ kind = "reference", to = "{name}" }}
"""
# With decimal commas and the day first. Some of these cells need the rest of the file to be read correctly.
CELLS = {
    "name": ["Bolt", "=A1", "NA", 'a "b"; c', "007"],
    "price": ["2,375", "1.250", "12,5", "", "-", "1.234,5"],
    "stock": ["1.500", "7", "", "\\N"],
    "since": ["01.02.2024", "31.01.2024", "2024-03-04", ""],
}
FIRST_ROW = {"id": "first", "name": "Nut", "price": "0,5", "stock": "1", "since": "25.12.2020"}
INVALID, CORRECTED = "n/a", "3"


def generate_rows(rng, *, row_count=25):
    ids = [str(number) for number in rng.sample(range(40), row_count)]
    return [FIRST_ROW, *({"id": id, **{name: rng.choice(cells) for name, cells in CELLS.items()}} for id in ids)]


def format_csv(rows, columns):
    file = io.StringIO()
    writer = csv.DictWriter(file, columns, delimiter=";", extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(loading.ListLoader, "batch_rows", 9)


@pytest.mark.parametrize("seed", range(4))
def test_a_dry_run_reports_what_the_load_then_does(load, seed):
    rng = random.Random(seed)
    has_related_rows = seed > 0
    define_list((DEFINITION + RELATED_FIELDS * has_related_rows).format(name="item"))
    for optional_columns in (["price", "stock", "since"], rng.sample(["price", "stock", "since"], 2)):
        rows = generate_rows(rng)
        for row in rows[1:]:
            row |= {
                "code": rng.choice(["", str(rng.randrange(20))]),
                "parent": rng.choice(["", str(rng.randrange(40))]),
            }
            row |= {"stock": INVALID} if rng.random() < 0.1 else {}
        rows += [rng.choice(rows), rng.choice(rows) | {"name": "Duplicate"}]
        content, before = format_csv(rows, ["id", "name", "code", "parent", *optional_columns]), get_values("item")

        dry_run = load("item", content, "--dry-run")
        assert get_values("item") == before
        job, after = load("item", content), get_values("item")

        samples = dry_run["result"].pop("preview")["rows"]
        assert dry_run["result"] == job["result"]
        assert get_reasons(dry_run) == get_reasons(job)
        assert job["result"]["created"] == len(after.keys() - before.keys())
        assert job["result"]["updated"] == sum(after[id] != values for id, values in before.items())
        for sample in (sample for sample in samples if not sample["reason"]):
            shown = {cell["field"]: cell["value"] for cell in sample["cells"]}
            stored = after[shown["id"]]
            assert {name: shown[name] for name in stored} == {
                name: None if value is None else str(value) for name, value in stored.items()
            }


@pytest.mark.parametrize("seed", range(3))
def test_a_load_and_its_corrected_errors_file_equal_a_load_of_the_corrected_file(load, tmp_path, seed):
    rng, errors_path = random.Random(seed), tmp_path / "errors.csv"
    stored = format_csv(generate_rows(rng), ["id", *CELLS])
    rows = generate_rows(rng)
    for row in rng.sample(rows[1:], 8):
        row["stock"] = INVALID
    content = format_csv(rows, ["id", "name", "stock", *rng.sample(["price", "since"], 1 + seed % 2), "note"])
    options = "--decimal-mark", "comma"
    for name in ("in_two_steps", "at_once"):
        define_list(DEFINITION.format(name=name))
        load(name, stored)

    assert load("in_two_steps", content, *options, "--errors", str(errors_path))["rows_failed"] == 8
    assert load("in_two_steps", errors_path.read_text().replace(INVALID, CORRECTED))["rows_ok"] == 8
    assert "exit" not in load("at_once", content.replace(INVALID, CORRECTED), *options)

    assert get_values("in_two_steps") == get_values("at_once")
