"""Adding a list and editing its definition in the admin."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import parse_toml
from handbook.services.definitions import get_stored_definition
from tests.handbook.support import apply_rows, define_list, deliver_messages, get_state, make_city
from tests.support.admin import get_page_messages

pytestmark = pytest.mark.usefixtures("germany")

LISTS = "/admin/handbook/referencelist/"
AIRPORTS = """
name = "airport"
key = ["icao", "runway"]
[fields]
runway = { kind = "integer", min = 1, max = 36.5 }
icao = { kind = "identifier", case = "upper" }
name = { kind = "text" }
hub = { kind = "reference", to = "airport" }
[source]
type = "kafka"
topic = "airports"
root = "data"
version = ""
paths = { name = "name", event_id = "meta.id" }
"""


def read_form(response):
    """What a browser would post from this page."""
    editor = response.context["editor"]
    forms = [editor.settings, editor.fields.management_form, *editor.fields]
    fields = [field for form in [*forms, *filter(None, [response.context.get("source_form")])] for field in form]
    values = {field.html_name: field.value() for field in fields} | {"revision": response.context.get("revision")}
    return {name: value for name, value in values.items() if value is not None and value is not False} | {"save": "1"}


def edit_list(client, name, changes):
    url = f"{LISTS}{name}/edit/"
    return client.post(url, read_form(client.get(url)) | changes, follow=True)


@pytest.mark.parametrize("name", ["airport", "country", "region", "city", "currency", "language"])
def test_saving_an_untouched_form_changes_nothing(administrator_client, name):
    define_list(AIRPORTS)

    assert get_page_messages(edit_list(administrator_client, name, {})) == ["The definition is unchanged."]


def test_fields_can_be_added_and_removed_but_not_renamed(administrator_client):
    define_list(AIRPORTS)
    apply_rows("airport", {"data": {"icao": "eddb", "runway": 7}, "name": "Berlin"})
    added = {"fields-4-name": "elevation", "fields-4-kind": "integer", "fields-4-column": "geo.elevation"}

    edit_list(administrator_client, "airport", added | {"fields-3-remove": "on", "fields-2-name": "renamed"})

    definition = get_stored_definition("airport")
    assert list(definition.fields) == ["runway", "icao", "name", "elevation"]
    assert definition.source.paths == {"name": "name", "event_id": "meta.id", "elevation": "geo.elevation"}
    assert get_state("airport:EDDB:7")["name"] == "Berlin"


def test_a_list_can_be_disabled_and_archive_its_deletes(administrator_client):
    edit_list(administrator_client, "language", {"enabled": "", "on_delete": "archive"})

    assert not get_stored_definition("language").enabled
    assert "Disabled" in administrator_client.get(LISTS).text
    assert "<td>administrator</td>" in administrator_client.get(f"{LISTS}language/change/").text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fields-1-pattern": "("}, "fields.name.pattern: is not a regular expression"),
        ({"fields-8-name": "type"}, "fields.type: &#x27;type&#x27; is reserved"),
        ({"fields-8-name": "name"}, "two fields have this name"),
        ({"fields-7-required": "on"}, "1 stored entry would violate"),
        ({"longitude": ""}, "needs both a latitude and a longitude"),
        ({"topic": "handbooks.after-country"}, "each list needs a topic of its own"),
        ({"revision": "2020-01-01T00:00:00+00:00", "title": "Towns"}, "Someone else has changed"),
        ({"fields-TOTAL_FORMS": "x"}, "ManagementForm"),
    ],
)
def test_a_bad_edit_is_explained_and_changes_nothing(administrator_client, changes, message):
    deliver_messages(make_city("1"))
    before = get_stored_definition("city")

    assert message in edit_list(administrator_client, "city", changes).text
    assert get_stored_definition("city") == before


def test_the_downloaded_definition_is_the_stored_one(viewer_client):
    assert parse_toml(viewer_client.get(f"{LISTS}city/download/").text) == get_stored_definition("city")


def test_a_new_list_cannot_replace_an_existing_one_or_read_a_missing_column(administrator_client):
    file = SimpleUploadedFile("teams.csv", b"id,name\n1,Core team\n")
    form = read_form(administrator_client.post(f"{LISTS}add/", {"source-file": file}))
    before = get_catalog().definitions

    assert "already a list named" in administrator_client.post(f"{LISTS}add/", form | {"name": "language"}).text
    assert "lacks the required" in administrator_client.post(f"{LISTS}add/", form | {"fields-1-column": "x"}).text
    assert "Choose a file" in administrator_client.post(f"{LISTS}add/", {"propose": "1"}).text
    assert get_catalog().definitions == before


def test_pages_make_no_more_queries_for_more_lists(viewer_client):
    def count_queries():
        get_catalog()
        with CaptureQueriesContext(connection) as captured:
            for url in ("/admin/", LISTS, "/admin/handbook/city/"):
                assert viewer_client.get(url).status_code == 200
        return len(captured)

    query_count = count_queries()
    for number in range(20):
        define_list(f'name = "list_{number}"\ndisplay = "id"')

    assert count_queries() <= query_count
