import orjson
import pytest
from django.core.management import CommandError, call_command

from core.models import AuditEvent
from ingestion.entities.models import EntityType
from tests.entities.support import get_stored_attributes

DEFINITION = """
name = "product"
label = "{brand} {title}"
[attributes]
title = { kind = "text", required = true }
brand = { kind = "name" }
price = { kind = "number", match = false }
"""


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "product.toml").write_text(DEFINITION)

    def call(line):
        call_command(*line.split())
        return capsys.readouterr().out

    return call


def test_a_type_is_defined_loaded_scored_and_exported(run_command, tmp_path, capsys, transactional_db):
    run_command("entity_type product.toml")
    (tmp_path / "items.csv").write_text("sku,title,brand,price\nb,Fan,,oops\nB,Lamp,Lux,1.50\n")
    with pytest.raises(CommandError, match=r"1 of the rows failed.*bad\.csv"):
        run_command("load product items.csv --source acme --key sku --errors bad.csv --json")
    printed = orjson.loads(capsys.readouterr().out)
    assert printed["status"] == "completed_with_errors"
    assert printed["rows_ok"] == 1
    assert printed["rows_failed"] == 1

    (tmp_path / "bad.csv").write_bytes((tmp_path / "bad.csv").read_bytes().replace(b"oops", b"2"))
    assert "completed. 1 rows ok, 0 failed" in run_command("load product bad.csv --source acme --key sku")
    assert orjson.loads(run_command("job quality_score --type product --json"))["rows_ok"] == 2
    first, second = map(orjson.loads, run_command("entities export product").splitlines())
    assert first == {
        "source": "acme",
        "key": "B",
        "cluster_id": None,
        "label": "Lux Lamp",
        "quality": 1,
        "attributes": {"title": "Lamp", "brand": "Lux", "price": "1.5"},
    }
    assert second["key"] == "b"


def test_a_saved_mapping_loads_the_next_file_and_a_dry_run_shows_its_changes(run_command, tmp_path, transactional_db):
    run_command("entity_type product.toml")
    (tmp_path / "first.csv").write_text("Country,Location,Name,price\nAD,CAN,Northby,n/a\nAO,CAN,Southby,1\n")
    options = "--key Country --key Location --column title=Name --column brand=Country --null n/a"
    run_command(f"load product first.csv --source un {options} --save-mapping un")
    (tmp_path / "next.csv").write_text("Country,Location,Name,Note\nAD,CAN,Eastby,x\n")
    assert run_command("load product next.csv --source un --mapping un --dry-run").splitlines()[1:] == [
        "This was a dry run: nothing was stored.",
        "  row 2, title: 'Northby' -> 'Eastby'",
        "Ignored columns: “Note”.",
    ]
    assert get_stored_attributes(source="un") == {
        "AD:CAN": {"title": "Northby", "brand": "AD", "price": None},
        "AO:CAN": {"title": "Southby", "brand": "AO", "price": "1"},
    }
    (tmp_path / "product.toml").write_text(DEFINITION.replace("price = { ", "cost = { "))
    assert 'add renamed_from = "price"' in run_command("entity_type product.toml")
    (tmp_path / "product.toml").write_text(DEFINITION.replace("price = { ", 'cost = { renamed_from = "price", '))
    run_command("entity_type product.toml")
    assert get_stored_attributes("cost", "un") == {"AD:CAN": None, "AO:CAN": "1"}


def test_defining_the_same_type_again_changes_nothing(run_command, db):
    run_command("entity_type product.toml")
    run_command("entity_type product.toml")
    assert EntityType.objects.get().revision == 1
    assert AuditEvent.objects.get().action == "entity_type.added"
    assert list(EntityType.objects.get().attributes.values_list("name", "required", "match")) == [
        ("title", True, True),
        ("brand", False, True),
        ("price", False, False),
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"name" }', '"nmae" }', "The kinds are text, name"),
        ("required", "requierd", "attribute 'title': .*unknown field `requierd`"),
        ('"name" }', '"reference" }', "a reference needs `to`"),
        ("{brand}", "{colour}", "uses {colour}"),
        ("{brand}", "{brand.__class__}", "uses {brand.__class__}"),
        ("{brand}", "{brand", "braces"),
        ("{brand}", "\\u0000", "label"),
        ("price =", "Price =", "lower-case letters"),
        ("price =", "error_row =", "name is taken"),
        ('"product"', "product", "line 2"),
    ],
)
def test_a_bad_definition_is_rejected_with_its_cause(run_command, tmp_path, db, old, new, cause):
    (tmp_path / "product.toml").write_text(DEFINITION.replace(old, new))
    with pytest.raises(CommandError, match=cause):
        run_command("entity_type product.toml")
    assert not EntityType.objects.exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("entity_type product.toml --user operator", "Administrator role"),
        ("load product missing.csv --source acme", "Cannot read missing.csv: No such file"),
        ("load planet product.toml --source acme", "no entity type named 'planet'"),
        ("load product product.toml --source acme --errors ./product.toml", "would overwrite"),
        ("load product product.toml --source acme --column title", "must be FIELD=HEADER"),
        ("job polish", "They are .*quality_score"),
    ],
)
def test_a_command_that_cannot_start_names_the_cause(run_command, operator, line, cause):
    with pytest.raises(CommandError, match=cause):
        run_command(line)
