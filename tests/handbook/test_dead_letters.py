import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.jobs.execution.worker import run_ready_chunks
from core.models import AuditEvent
from handbook.consumer.decoding import get_decoder
from handbook.definitions.catalog import get_catalog
from handbook.definitions.format import load_built_in_definitions
from handbook.definitions.schema import get_input_names
from handbook.events.messages import Event
from handbook.models import DeadLetter, Entry, SyncState, WaitingEvent
from handbook.services import archiving, dead_letters
from tests.handbook.support import (
    deliver_messages,
    get_entry,
    get_state,
    get_sync_state,
    make_city,
    make_country,
    make_currency,
    make_message,
)
from tests.support.admin import get_page_messages, run_action

pytestmark = pytest.mark.usefixtures("germany")
DEAD_LETTERS = "admin/handbook/dead-letters"
VALID_CITY = {"id": "1", "name": "Bonn", "country_id": "82"}
TITLE_IS_NAME = '[city.fields]\nname = "title"'


def make_titled_city(id, title, **options):
    return make_message("city", {"id": id, "title": title, "country_id": "82"}, **options)


def replay_open_dead_letters(user):
    return dead_letters.replay_dead_letters(selection=DeadLetter.objects.all(), acting_user=user)


@pytest.mark.parametrize(
    ("value", "code", "reason"),
    [
        (b'{"id": "1", "name": "K\xf6ln"}', "not_utf8", "The message is not UTF-8 text."),
        (b'{"id": "1", ', "not_json", "The message is not JSON"),
        (b"", "not_json", "The message is not JSON"),
        (b"[" * 100_000, "not_json", "The message is not JSON"),
        (b'{"id": "1", "name": "\\ud800"}', "not_json", "The message is not JSON"),
        (b"null", "not_an_object", "The message is not a JSON object."),
        (VALID_CITY | {"name": "Bo\0nn"}, "invalid_name", "`name` contains a NUL character, and is 'Bo\\x00nn'."),
        (VALID_CITY | {"name": "  "}, "missing_name", "`name` is missing."),
        (VALID_CITY | {"name": "x" * 501}, "invalid_name", "`name` is longer than 500 characters"),
        (VALID_CITY | {"country_id": None}, "missing_country_id", "`country_id` is missing."),
        (VALID_CITY | {"country_id": True}, "invalid_country_id", "must be text or an integer"),
        (
            VALID_CITY | {"latitude": 91},
            "invalid_latitude",
            "`latitude` must be at least -90 and at most 90, and is 91.",
        ),
        (VALID_CITY | {"latitude": "nan"}, "invalid_latitude", "must be a number"),
        (VALID_CITY | {"population": 2**63}, "invalid_population", "must be at least 0 and at most"),
        (VALID_CITY | {"population": 1.5}, "invalid_population", "must be an integer"),
        (VALID_CITY | {"version": "2026-01-01T10:00:00"}, "invalid_version", "an integer or an RFC 3339 timestamp"),
        (
            VALID_CITY | {"region": "Bavaria"},
            "invalid_region_id",
            "`region.id` must be in an object, not in 'Bavaria'",
        ),
        (VALID_CITY | {"region": {"id": "5"}}, "missing_region_name", "`region.name` is missing."),
        (VALID_CITY | {"region": {"name": "Bavaria"}}, "missing_region_id", "`region.id` is missing."),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_bad_message_becomes_one_dead_letter_and_its_neighbours_apply(value, code, reason):
    bad = make_message("city", value, key="1", headers=[("trace", b"\xff\0")])
    deliver_messages(make_city("before"), bad, make_city("after"))

    letter = DeadLetter.objects.get()
    assert letter.reason_code == code
    assert letter.external_id == "1"
    assert letter.offset == bad["offset"]
    assert reason in letter.reason
    assert letter.raw_message == (b"1", bad["value"])
    assert letter.raw_headers == [("trace", b"\xff\0")]
    assert set(Entry.objects.filter(type="city").values_list("external_id", flat=True)) == {"before", "after"}


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.just("82")
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["id", "name"]), inner))
names = sorted({name for item in load_built_in_definitions().values() for name in get_input_names(item)} | {"region"})
invalid_fields = st.dictionaries(st.sampled_from(names), values, max_size=2)


@given(
    st.lists(st.tuples(st.sampled_from(["country", "city", "currency", "language"]), invalid_fields), max_size=20),
    st.binary(),
)
def test_no_message_can_block_a_partition(events, random_bytes):
    valid_fields = VALID_CITY | {"alpha2": "XK", "code": "abc"}
    batch = [
        make_message(list_name, orjson.dumps(valid_fields | fields), key=random_bytes) for list_name, fields in events
    ]

    deliver_messages(
        *batch,
        make_message("city", random_bytes, key=random_bytes),
        make_city("last", name := f"After-{random_bytes.hex()}"),
    )

    assert get_entry("city:last").name == name


def test_a_dead_letter_with_a_readable_id_counts_as_receiving_the_entry_and_its_region():
    deliver_messages(make_city("1", region={"id": "5", "name": "Bavaria"}))
    received_at = get_sync_state("city:1").last_event_at

    deliver_messages(make_city("1", latitude=999, region={"id": "5", "name": "Bavaria"}))

    assert get_sync_state("city:1").last_event_at == get_sync_state("region:5").last_event_at > received_at


@pytest.mark.parametrize("one_batch", [True, False])
def test_a_later_good_event_settles_older_dead_letters_only(one_batch):
    messages = [make_city("1", latitude=999), make_city("1"), make_city("1", latitude=999)]
    for batch in [messages] if one_batch else [[item] for item in messages]:
        deliver_messages(*batch)

    assert list(DeadLetter.objects.order_by("id").values_list("status", flat=True)) == ["settled", "open"]


def test_a_replay_uses_the_current_mapping_and_keeps_the_time_of_the_first_arrival(operator, use_mapping):
    deliver_messages(make_titled_city("1", "First", time=5), make_titled_city("1", "Second", time=5))
    use_mapping(TITLE_IS_NAME)

    assert replay_open_dead_letters(operator).done == 2

    assert get_entry("city:1").name == "Second"
    assert get_sync_state("city:1").last_event_at == DeadLetter.objects.first().received_at
    assert set(DeadLetter.objects.values_list("status", "closed_by")) == {("replayed", operator.pk)}


def test_a_replay_cannot_overwrite_newer_data_refresh_liveness_or_restore(administrator, use_mapping):
    deliver_messages(
        make_city("1", "Newer", time=2000),
        make_city("2", "Older", time=500),
        make_titled_city("1", "X", time=1000, partition=1),
        make_titled_city("2", "Y"),
    )
    archiving.archive_entries(keys=["city:2"], acting_user=administrator)
    received_times = dict(SyncState.objects.values_list("pk", "last_event_at"))
    use_mapping(TITLE_IS_NAME)

    replay_open_dead_letters(administrator)

    assert get_entry("city:1").name == "Newer"
    assert get_entry("city:2").name == "Y"
    assert get_entry("city:2").is_archived
    assert dict(SyncState.objects.values_list("pk", "last_event_at")) == received_times


def test_a_replay_that_fails_again_makes_no_second_letter_and_gives_the_new_reason(operator, use_mapping):
    deliver_messages(make_titled_city("1", 5))
    use_mapping(TITLE_IS_NAME)

    result = replay_open_dead_letters(operator)

    letter = DeadLetter.objects.get()
    assert letter.status == "open"
    assert letter.reason == "`title` must be text, and is 5."
    assert result.done == 0
    assert result.skipped == [(str(letter), letter.reason)]


def test_a_large_replay_is_a_job_that_covers_exactly_the_selection(operator, use_mapping, monkeypatch):
    monkeypatch.setattr("handbook.services.bulk.MAX_SYNCHRONOUS_ROWS", 2)
    deliver_messages(*(make_titled_city(id, "Town") for id in range(4)), make_titled_city(4, None))
    job = replay_open_dead_letters(operator).job
    deliver_messages(make_titled_city("late", "Town"))
    use_mapping(TITLE_IS_NAME)

    run_ready_chunks()

    job.refresh_from_db()
    assert job.status == "completed_with_errors"
    assert job.rows_ok == 4
    assert job.rows_failed == 1
    assert DeadLetter.objects.get(entry_key="city:late").status == "open"


def test_the_api_lists_filters_shows_and_discards(operator_api):
    deliver_messages(
        make_city("1", latitude=999), make_message("city", b"\xff<b>", key="2"), make_currency("x", "TOOLONG")
    )

    [listed] = operator_api.get(DEAD_LETTERS, {"reason": "invalid_latitude"}).json()["items"]
    raw = operator_api.get(f"{DEAD_LETTERS}/{listed['id'] + 1}").json()
    unscoped = operator_api.post(f"{DEAD_LETTERS}/discard", {})
    misspelt = operator_api.post(f"{DEAD_LETTERS}/discard", {"filter": {"typo": "city"}})
    result = operator_api.post(f"{DEAD_LETTERS}/discard", {"filter": {"type": "city"}, "reason": "Test rows"}).json()

    assert (listed["type"], listed["external_id"]) == ("city", "1")
    assert (raw["value"], raw["value_base64"]) == ("\\xff<b>", "/zxiPg==")
    assert unscoped.status_code == misspelt.status_code == 422
    assert result["done"] == 2
    assert [item["type"] for item in operator_api.get(DEAD_LETTERS).json()["items"]] == ["currency"]
    assert AuditEvent.objects.get(action="dead_letters.discarded").reason == "Test rows"
    assert operator_api.post(f"{DEAD_LETTERS}/replay", {"ids": [listed["id"]]}).json()["done"] == 0


def test_a_discarded_waiting_row_is_not_applied_when_its_country_comes(operator_client):
    deliver_messages(make_city("1", country_id="152"))

    response = run_action(operator_client, "discard", WaitingEvent.objects.get(), _confirmed=1, expected_count=1)
    deliver_messages(make_country("152", "Namibia", "NA"))

    assert get_page_messages(response) == ["Discarded 1 waiting row."]
    assert not Entry.objects.filter(type="city").exists()


def test_codes_are_checked_for_shape_and_normalised():
    def decode_row(list_name, **fields):
        message = get_decoder(get_catalog(), list_name).decode_message(
            None, orjson.dumps({"id": 1, "name": "N", **fields})
        )
        return tuple(message.values.values())[1:] if isinstance(message, Event) else message.reason.code

    assert decode_row("country", alpha2="xk", alpha3="", numeric=4) == ("XK", None, "004")
    assert decode_row("language", code="DEU") == ("deu", None)
    assert decode_row("country", alpha2="ÄÖ") == decode_row("country", alpha2="D") == "invalid_alpha2"
    assert decode_row("currency", code="EUR", numeric="1000") == "invalid_numeric"


def test_replaying_events_that_clear_a_field_needs_the_acknowledgement(operator_client):
    deliver_messages(*(make_city(str(index), population=5) for index in range(200)))
    deliver_messages(*(make_city(str(index)) for index in range(200)))
    rejected = DeadLetter.objects.filter(status="open", reason_code="field_cleared")
    count, first = rejected.count(), rejected.first()
    form = {"select_across": 1, "expected_count": count}

    page = run_action(operator_client, "replay_selected", first, index=0, **form)
    run_action(operator_client, "replay_selected", first, _confirmed=1, **form)
    assert "The source means to clear" in page.text
    assert rejected.count() == count > 0

    run_action(operator_client, "replay_selected", first, _confirmed=1, acknowledge_clearing="on", **form)
    assert not rejected.exists()
    assert get_state(first.entry_key)["population"] is None
