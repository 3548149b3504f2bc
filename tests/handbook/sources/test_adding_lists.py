"""**Add a list** from each source type: the page shows parsed rows, and stores nothing until it is saved."""

import orjson
import pytest

from core.jobs.models import Job
from handbook.definitions.catalog import get_catalog
from handbook.models import SourceState
from handbook.services.definitions import get_stored_definition
from tests.handbook.sources.pull_support import FIELDS, PASSWORD, run_jobs
from tests.handbook.support import get_state, get_totals
from tests.handbook.test_list_admin import LISTS, edit_list, read_form
from tests.support.admin import get_page_messages
from tests.support.kafka import make_unique_name, send_messages


def propose_list(client, source_type, **fields):
    data = {f"source-{name}": value for name, value in fields.items()}
    return client.post(f"{LISTS}add/?source={source_type}", data | {"propose": "1"})


def get_first_row(response):
    preview = response.context["preview"]
    return dict(zip(preview.field_names, preview.rows[0][1], strict=True))


@pytest.mark.parametrize("source_type", ["url", "feed", "sql"])
def test_a_pulled_list_is_previewed_then_saved_and_pulled(owner, administrator_client, source_type):
    fields = {
        "url": {"url": f"{owner.url}/units.csv", "secret": f"Bearer {PASSWORD}"},
        "feed": {"source": "owner", "feed": "units"},
        "sql": {"query": 'SELECT code, name AS "Unit name", factor, since FROM units', "secret": owner.uri},
    }

    page = propose_list(administrator_client, source_type, **fields[source_type])

    assert get_first_row(page).items() >= {"code": "U000", "factor": "0.25", "since": "2026-06-01"}.items()
    assert page.context["preview"].valid_count == 30
    assert PASSWORD not in page.text
    assert "units" not in get_catalog()
    assert not SourceState.objects.exists()
    form = {name: value for name, value in read_form(page).items() if name != "source-secret"}
    saved = administrator_client.post(f"{LISTS}add/?source={source_type}", form)
    run_jobs()
    assert saved.url == Job.objects.get(status="completed").get_absolute_url()
    assert get_totals("units", "live") == {"live": 30}
    assert "Ünit 7" in get_state("units:U007").values()
    assert PASSWORD not in repr(get_stored_definition("units"))


def test_a_secret_on_the_page_is_not_sent_to_another_address(owner, administrator_client):
    page = propose_list(administrator_client, "url", url=f"{owner.url}/units.csv", secret="Bearer abc")
    token, owner.requests = page.context["source_form"]["secret_token"].value(), []
    other_url = f"{owner.url}/units.csv".replace("127.0.0.1", "localhost")

    page = propose_list(administrator_client, "url", url=other_url, secret_token=token)

    assert "entered for another address" in page.text
    assert owner.requests == []


@pytest.mark.parametrize(
    ("source_type", "fields", "cause"),
    [
        ("url", {"url": "{url}/absent"}, "answered 404"),
        ("url", {"url": "file:///units.csv"}, "must start with https://"),
        ("feed", {"source": "owner", "feed": "absent"}, "have no [feeds.absent]"),
        ("sql", {"query": "SELECT 1"}, "Enter the connection URI"),
        ("sql", {"query": "SELECT 1", "secret": "{uri}x"}, "does not exist"),
        ("sql", {"query": "SELECT * FROM units WHERE false", "secret": "{uri}"}, "no rows"),
    ],
)
def test_a_source_that_cannot_be_read_says_why(owner, administrator_client, source_type, fields, cause):
    fields = {name: value.format(url=owner.url, uri=owner.uri) for name, value in fields.items()}

    page = propose_list(administrator_client, source_type, **fields)

    assert cause in page.context["source_form"].non_field_errors()[0]


def test_editing_keeps_a_field_that_has_no_column(owner, administrator_client):
    source = owner.get_source("sql") + '\ncolumns = { note = "", name = "symbol" }'
    owner.define_list("sql", fields=FIELDS + 'note = { kind = "text" }', source=source)

    assert get_page_messages(edit_list(administrator_client, "unit", {})) == ["The definition is unchanged."]


@pytest.mark.parametrize("has_schemas", [True, False])
def test_a_debezium_topic_is_detected_with_its_key_and_its_decimals(real_kafka, administrator_client, has_schemas):
    decimal = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = {"PartNo": {"type": "int32"}, "name": {"type": "string"}, "price": decimal | {"default": "AJY="}}
    row_schema = {"type": "struct", "fields": [{"field": name, "optional": True, **t} for name, t in columns.items()]}
    change = {"op": "r", "source": {}, "after": {"PartNo": 1, "name": "Bolt", "price": "BOI="}}
    wrapped = {"schema": {"type": "struct", "fields": [{"field": "after", **row_schema}]}, "payload": change}
    topic = f"{make_unique_name()}.public.parts"
    send_messages(topic, [(orjson.dumps({"PartNo": 1}), wrapped if has_schemas else change)])

    page = propose_list(administrator_client, "topic", topic=topic)

    assert "replace.null.with.default" in page.text
    form = read_form(page)
    if not has_schemas:
        assert "Give the field the column's `scale`" in page.context["preview"].errors[0][1]
        form["fields-2-scale"] = 2
        preview_form = {name: value for name, value in form.items() if name != "save"}
        page = administrator_client.post(f"{LISTS}add/?source=topic", preview_form | {"preview": 1})
    assert get_first_row(page) == {"part_no": "1", "name": "Bolt", "price": "12.5"}
    administrator_client.post(f"{LISTS}add/?source=topic", form)
    definition = get_stored_definition("parts")
    assert definition.key == ("part_no",)
    assert definition.source.envelope == "debezium"
