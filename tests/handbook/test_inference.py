"""Proposing a definition from a file or a topic."""

import io
import shlex
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command

from core.tables.options import ReadOptions
from handbook.definitions.format import parse_toml
from handbook.definitions.inference import Sample
from handbook.definitions.kind_inference import flatten_object
from handbook.files.sampling import sample_file
from handbook.services.inference import propose_definition
from tests.handbook.file_support import get_values
from tests.handbook.support import define_list
from tests.support.kafka import make_unique_name, send_messages

pytestmark = pytest.mark.usefixtures("germany")


def infer_from_text(text):
    return propose_definition(sample_file(io.BytesIO(text.encode()), ReadOptions(), name="things.csv")).definition


@pytest.mark.parametrize(
    ("title", "cells", "kind"),
    [
        ("size", ["1", "-20", ""], "integer"),
        ("size", ["007", "20", "3"], "identifier"),
        ("size", ["4006381333931000", "1", "2"], "identifier"),
        ("postal code", ["10115", "20095", "1"], "identifier"),
        ("dial", ["+49", "+1", "+44"], "identifier"),
        ("price", ["1.5", "2", "-"], "number"),
        ("price", ["1.234,5", "2,5", "3"], "number"),
        ("zones", ["91,26", "1", "2", "3", "4"], "identifier"),
        ("since", ["2024-01-31", "2024-02-01", ""], "date"),
        ("since", ["31.01.2024", "01.02.2024", ""], "date"),
        ("seen", ["2024-01-31T12:00:00Z", "2024-01-31 12:00:00+01:00", ""], "timestamp"),
        ("open", ["Yes", "no", "yes"], "boolean"),
        ("state", ["NO", "NO", "NO"], "identifier"),
        ("remark", ["two words", "1", "x"], "text"),
        ("section code", ["1.0", "1.1", "2.0"], "text"),
        ("names", ['"{""de"": ""Wien""}"', "", ""], "translations"),
        ("country_id", ["82", "82", ""], "reference"),
        ("floor", ["82", "82", ""], "integer"),
    ],
)
def test_a_columns_kind_keeps_its_values(title, cells, kind):
    text = f"id;{title}\n" + "".join(f"a{index};{cell}\n" for index, cell in enumerate(cells))

    [field] = infer_from_text(text).fields.values()

    assert field.kind == kind


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("name,ID\nA a,1\nB b,2\n", ("id",)),
        ("rank,code,name\n1,X,A a\n2,Y,B b\n", ("code",)),
        ("country,place,name\nAD,X,A a\nAD,Y,B b\nAE,X,C c\n", ("country", "place")),
        ("name,size\nA a,1\nB b,1\n", ("name",)),
    ],
)
def test_the_key_is_the_fewest_codes_that_tell_rows_apart(text, key):
    assert infer_from_text(text).key == key


@pytest.mark.django_db(transaction=True)
def test_the_printed_definition_and_command_load_a_file_with_reserved_and_invalid_titles(tmp_path, capsys):
    path = tmp_path / "Lists.csv"
    path.write_text(
        "Code,Type,Version,2nd Name,Größe,Parent Code,Lat,Lng,%\n"
        "B,site,1.2.3,Beta site,5,A,1.5,2.5,x\nA,hub,7,Alpha hub,6,,0,0,y\n"
    )

    call_command("handbook", "infer", str(path))
    toml = capsys.readouterr().out
    define_list(toml)
    call_command(*shlex.split(toml.splitlines()[0].partition(" refdesk ")[2]))

    definition = parse_toml(toml)
    assert definition.display == "source_2nd_name"
    assert definition.coordinates == ("lat", "lng")
    assert definition.fields["parent_code"].to == definition.name == "list_lists"
    assert get_values("list_lists")["B"] == {
        "code": "B",
        "source_type": "site",
        "source_version": "1.2.3",
        "source_2nd_name": "Beta site",
        "grosse": 5,
        "parent_code": "A",
        "lat": 1.5,
        "lng": 2.5,
        "field": "x",
    }


def test_nested_names_stay_distinct_and_arrays_are_left_out():
    row = flatten_object({"id": 1, "owner": {"id": 7, "a.b": "x"}, "tags": ["a"], "names": {"de": "Wien"}})

    proposal = propose_definition(Sample(rows=[row], has_events=True))

    assert proposal.column_by_field == {"id": "id", "owner_id": "owner.id", "a_b": 'owner["a.b"]', "names": "names"}
    assert proposal.definition.fields["names"].kind == "translations"


def test_a_topic_gives_paths_a_version_and_the_key_of_its_messages(real_kafka, capsys):
    topic = f"{make_unique_name()}.units"
    rows = [("acme", 1, None), ("acme", 2, "acme:1"), ("acme", 2, "acme:1"), ("zeta", 3, None)]
    send_messages(
        topic,
        [
            (
                f"{company}:{code}",
                {"meta": {"revision": 4}, "data": {"code": code, "company": company, "title": "A b", "parent": parent}},
            )
            for company, code, parent in rows
        ]
        + [("gone", None), ("junk", b"\xff")],
    )

    call_command("handbook", "infer", "--topic", topic)

    definition = parse_toml(capsys.readouterr().out)
    assert definition.key == ("company", "code")
    assert definition.display == "title"
    assert definition.fields["parent"].to == "units"
    assert definition.source.version == "meta.revision"
    assert definition.source.paths["title"] == "data.title"
    with pytest.raises(CommandError, match="does not exist"):
        call_command("handbook", "infer", "--topic", make_unique_name())


@pytest.mark.parametrize("page", ["README.md", "docs/lists.md"])
def test_the_documented_commands_define_and_load_a_list(page, transactional_db, spawn, refdesk, tmp_path):
    (tmp_path / "airports.csv").write_text("icao,name\nEDDB,Berlin\nLSZH,Zürich\n")
    lines = (Path(__file__).parents[2] / page).read_text().splitlines()
    spawn("worker", "jobs")

    for line in (line for line in lines if line.startswith("refdesk handbook ")):
        command, _, output_name = line.partition("#")[0].partition(">")
        result = refdesk(*shlex.split(command)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        if output_name:
            (tmp_path / output_name.strip()).write_text(result.stdout)

    assert set(get_values("airport")) == {"EDDB", "LSZH"}


@pytest.mark.parametrize(("content", "message"), [("", "empty"), ("id,name\n", "no rows"), (None, "Cannot read")])
def test_a_file_without_rows_is_an_error(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.csv").write_text(content)

    with pytest.raises(CommandError, match=message):
        call_command("handbook", "infer", str(tmp_path / "a.csv"))
