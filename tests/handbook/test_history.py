"""Past states and field diffs."""

from datetime import timedelta, timezone

import orjson
import pytest
from django.core.management import call_command

from handbook.models import Change
from handbook.replica import history
from handbook.services import archiving
from tests.handbook.support import (
    deliver_messages,
    make_city,
)

pytestmark = pytest.mark.usefixtures("germany")


def test_the_past_can_be_read_and_export_cities(viewer_api, administrator, capsys):
    before = history.get_commit_watermark()
    deliver_messages(make_city("10", "Old"), make_city("9", "Same"))
    then = Change.objects.last().occurred_at
    deliver_messages(make_city("10", "New"), make_city("11", "Added"))
    archiving.archive_entries(keys=["city:9"], acting_user=administrator)

    def export_cities(*options):
        call_command("handbook", "export", "city", *options)
        return [(row["name"], row["is_archived"]) for row in map(orjson.loads, capsys.readouterr().out.splitlines())]

    assert viewer_api.get("handbook/city/10", {"as_of": then.isoformat()}).json()["name"] == "Old"
    assert viewer_api.get("handbook/city/10", {"as_of": before.isoformat()}).status_code == 404
    unusual_offset = then.astimezone(timezone(timedelta(hours=17, minutes=33)))
    assert viewer_api.get("handbook/city/10", {"as_of": unusual_offset.isoformat()}).json()["name"] == "Old"
    assert viewer_api.get("handbook/city/10", {"as_of": "0001-01-01T00:00:00+01:00"}).status_code == 422
    assert export_cities("--as-of", then.isoformat()) == [("Old", False), ("Same", False)]
    assert export_cities() == [("New", False), ("Added", False), ("Same", True)]


def test_an_entrys_page_shows_field_diffs_with_the_event_or_person_behind_each(viewer_client, administrator):
    deliver_messages(make_city("1", "Chemnitz"), make_city("1", "<b>Karl-Marx-Stadt</b>", event_id="e-1953"))
    archiving.archive_entries(keys=["city:1"], acting_user=administrator, reason="Renamed back")

    page = viewer_client.get("/admin/handbook/city/1/change/").text

    assert "<del>Chemnitz</del> → <ins>&lt;b&gt;Karl-Marx-Stadt&lt;/b&gt;</ins>" in page
    assert all(text in page for text in ("e-1953", "Archived by administrator", "Renamed back"))
