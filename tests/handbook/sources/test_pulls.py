import io
import logging
from datetime import timedelta

import orjson
import pytest
from cryptography.fernet import Fernet
from django.apps import apps
from django.core.management import call_command
from django.db.models import F

from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.db.sql import get_database_time
from core.errors import InvalidInput, Refused
from core.jobs.lifecycle import cancel_job, retry_job
from core.jobs.models import Job
from core.jobs.work import LeaseLost
from core.schedules import parse_timing
from handbook.definitions.catalog import get_catalog
from handbook.models import Candidate, Change, DeadLetter, Entry, ResyncRun, SourceState, WaitingEvent
from handbook.models.states import Resolution
from handbook.monitoring.alerts import check_run_alerts
from handbook.monitoring.source_alerts import check_source_alerts
from handbook.pulls.job import Pull
from handbook.services import pulls, review, runs, schedules
from handbook.services.archiving import archive_entries
from handbook.services.dead_letters import replay_dead_letters
from sources.credentials import rotate_secrets
from tests.handbook.sources.pull_support import FIELDS, PASSWORD, make_unit, pull_list, run_jobs
from tests.handbook.support import get_findings, get_list_status, get_recommendations, get_state, get_totals, start_run

SOURCE_TYPES = ["file", "http", "sql"]
LIST = "admin/handbook/lists/unit"


def get_latest_run():
    return ResyncRun.objects.first()


def read_states(list_name):
    return [entry.published_state for entry in Entry.objects.filter(type=list_name).order_by("key")]


def get_alert_kinds():
    check_source_alerts()
    return set(get_open_alerts().values_list("kind", flat=True))


def run_schedule():
    SourceState.objects.update(scheduled_at=F("scheduled_at") - timedelta(hours=1))
    schedules.start_scheduled_runs()
    run_jobs()


@pytest.fixture
def pulled_file(owner):
    owner.define_list("file")
    assert pull_list().status == "completed"
    return owner


def test_a_file_an_api_and_a_query_give_the_same_replica_and_the_same_candidates(owner):
    for name in SOURCE_TYPES:
        owner.define_list(name, name=name)
        assert pull_list(name).rows_ok == 30
        assert get_list_status(name).in_sync
    owner.publish_rows([make_unit(0, name="Renamed", factor=None), *map(make_unit, range(3, 33))])

    for name in SOURCE_TYPES:
        assert pull_list(name).result.items() >= {"changed": 4, "candidates_to_review": 2}.items()
        assert get_recommendations(get_latest_run()) == {f"{name}:U001": "archive", f"{name}:U002": "archive"}
        assert get_list_status(name).problems == ["Candidates to review"]

    assert read_states("file") == read_states("http") == read_states("sql")
    expected = make_unit(4, factor="4.25") | {"id": "U004", "replica_version": 1, "is_archived": False}
    assert get_state("sql:U004") == expected
    assert get_state("sql:U000")["factor"] is None


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_a_pull_that_breaks_off_or_is_empty_gives_no_candidate(owner, source_type):
    owner.define_list(source_type)
    pull_list()
    rows = owner.rows

    for published_rows, fail_at in ((rows, 0), (rows, 15), (rows, 29), ([], None)):
        owner.publish_rows(published_rows, fail_at=fail_at)
        assert pull_list().status == "failed"
        assert not ResyncRun.objects.active().exists()

    assert not Candidate.objects.exists()
    assert get_list_status("unit").problems == ["Last pull failed"]
    assert get_alert_kinds() == {"pull_failed"}
    owner.publish_rows(rows)
    assert pull_list().status == "completed"
    assert get_list_status("unit").in_sync
    assert get_alert_kinds() == set()


def test_a_complete_pull_that_lost_over_a_tenth_is_suspect(pulled_file):
    pulled_file.publish_rows(pulled_file.rows[:26])

    pull_list()

    assert list(get_findings(get_latest_run()).values()) == ["type_missing"] * 4


def test_a_file_that_its_owner_cut_inside_a_row_proves_no_deletion(pulled_file):
    pulled_file.file = pulled_file.file[: pulled_file.file.index(b"U028") + 10]

    pull_list()

    assert set(get_recommendations(get_latest_run()).values()) == {"suspect"}


@pytest.mark.parametrize("ending", ["cancel the job", "cancel the run", "kill the worker"])
def test_a_pull_that_is_stopped_half_way_leaves_no_candidate_and_its_retry_starts_afresh(owner, monkeypatch, ending):
    owner.define_list("sql")
    pull_list()
    owner.connection.execute("UPDATE units SET name = 'Changed' WHERE code = 'U029'")
    apply_messages, user = Pull._apply_messages, get_system_user()

    def stop_after_first_batch(*arguments):
        apply_messages(*arguments)
        monkeypatch.setattr(Pull, "_apply_messages", apply_messages)
        owner.connection.execute("DELETE FROM units WHERE code = 'U000'")
        with pytest.raises(Refused, match="closes this window"):
            runs.close_window(run_id=get_latest_run().pk, acting_user=user)
        if ending == "cancel the job":
            cancel_job(job_id=Job.objects.latest("pk").pk, acting_user=user)
        elif ending == "cancel the run":
            runs.cancel_run(run_id=get_latest_run().pk, acting_user=user)
        else:
            raise LeaseLost

    monkeypatch.setattr(Pull, "_apply_messages", stop_after_first_batch)
    job = pull_list()
    if ending != "kill the worker":
        assert get_list_status("unit").problems == ["Last pull failed"]
        assert not Candidate.objects.exists()
        retry_job(job_id=job.pk, acting_user=user)
        run_jobs()

    assert list(Candidate.objects.values_list("entry", "run")) == [("unit:U000", get_latest_run().pk)]
    assert ResyncRun.objects.count() == 3


def test_a_download_without_a_length_counts_only_if_a_second_one_equals_it(pulled_file):
    pulled_file.unframed_line_counts = [30, 31, 30, 30]

    assert "two downloads of the file differ" in pull_list().error
    assert not Candidate.objects.exists()
    assert pull_list().status == "completed"
    assert get_recommendations(get_latest_run()) == {"unit:U029": "archive"}


@pytest.mark.parametrize("source_type", ["file", "sql"])
def test_unchanged_content_confirms_the_last_pull_until_either_side_changes(owner, source_type, administrator):
    owner.define_list(source_type)
    pull_list()
    SourceState.objects.update(conditional_headers={})

    assert pull_list().rows_ok == 30
    assert ResyncRun.objects.count() == 1
    archive_entries(keys=["unit:U003"], reason="By mistake", acting_user=administrator)
    pull_list()
    assert not get_state("unit:U003")["is_archived"]
    owner.publish_rows([*owner.rows[:-1], make_unit(29, factor=29.5)])
    pull_list()
    assert get_state("unit:U029")["factor"] == "29.5"
    pull_list()
    assert ResyncRun.objects.count() == 3


def test_a_query_needs_verified_tls_unless_its_host_is_local_or_its_uri_says_otherwise(owner):
    owner.define_list("sql")
    # This spelling of the loopback address counts as another host.
    uri = owner.uri.replace("127.0.0.1", "127.1")
    pulls.set_secret(list_name="unit", secret=uri, acting_user=get_system_user())

    assert "`sslmode=disable` for a server without TLS" in pull_list().error
    pulls.set_secret(list_name="unit", secret=f"{uri}?sslmode=disable", acting_user=get_system_user())
    assert pull_list().status == "completed"


def test_a_304_confirms_the_last_pull_only_while_the_replica_mirrors_it(pulled_file):
    confirmed = pull_list()

    assert pulled_file.requests[-1][2] == 304
    assert confirmed.rows_ok == 30
    assert ResyncRun.objects.count() == 1
    pulled_file.publish_rows(pulled_file.rows[1:])
    pull_list()
    runs.cancel_run(run_id=get_latest_run().pk, acting_user=get_system_user())
    pull_list()
    assert get_recommendations(get_latest_run()) == {"unit:U000": "archive"}


@pytest.mark.parametrize("source_type", SOURCE_TYPES)
def test_an_invalid_or_contradicting_row_is_a_dead_letter_until_a_pull_lacks_it(owner, source_type):
    owner.define_list(source_type)
    pull_list()
    rows = owner.rows
    owner.publish_rows([make_unit(0, name=None), *rows[1:], make_unit(1, name="Other"), make_unit(40, name=None)])

    pull_list()
    job = pull_list()

    open_letters = DeadLetter.objects.filter(status="open")
    replay_dead_letters(selection=open_letters, acting_user=get_system_user())
    assert sorted(open_letters.values_list("entry_key", flat=True)) == ["unit:U000", "unit:U001", "unit:U040"]
    assert job.status == "completed_with_errors"
    assert get_state("unit:U001")["replica_version"] == 1
    assert not Candidate.objects.exists()
    owner.publish_rows(rows)
    pull_list()
    assert get_list_status("unit").in_sync


def test_a_listing_that_repeats_a_row_may_have_skipped_another(owner):
    owner.define_list("http")
    pull_list()
    owner.publish_rows([*owner.rows[:15], owner.rows[3], *owner.rows[16:]])

    pull_list()

    assert get_recommendations(get_latest_run()) == {"unit:U015": "suspect"}


def test_unique_values_swap_across_batches_and_a_waiting_row_leaves_with_its_source(owner):
    owner.define_list("sql", fields=FIELDS + 'parent = { kind = "reference", to = "unit" }', source=(
        "query = \"SELECT *, CASE code WHEN 'U099' THEN 'absent' END AS parent FROM units\""
    ))  # fmt: skip
    rows = owner.rows
    pull_list()
    owner.publish_rows([make_unit(0, symbol="u29"), *rows[1:29], make_unit(29, symbol="u0"), make_unit(99)])

    assert pull_list().status == "completed"

    assert [get_state(key)["symbol"] for key in ("unit:U000", "unit:U029")] == ["u29", "u0"]
    assert WaitingEvent.objects.get().key == "unit:U099"
    owner.publish_rows(owner.rows[:-1])
    pull_list()
    assert get_list_status("unit").in_sync


@pytest.mark.parametrize("source_type", ["file", "sql"])
def test_a_missing_column_fails_the_pull_unless_it_is_renamed_or_left_out(owner, source_type):
    fields = FIELDS + 'note = { kind = "text" }\nlabel = { kind = "text" }'
    owner.define_list(source_type, fields=fields)

    assert "no column 'note', 'label'" in pull_list().error

    source = owner.get_source(source_type) + '\ncolumns = { note = "", label = "name" }'
    owner.define_list(source_type, fields=fields, source=source)
    pull_list()
    assert get_state("unit:U001")["label"] == "Ünit 1"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM units FOR UPDATE", "read-only transaction"),
        ("SELECT * FROM units; COMMIT; DELETE FROM units", "multiple commands"),
        ("DELETE FROM units RETURNING *", "syntax error"),
        ("SELECT *, name FROM units", "several columns named 'name'"),
    ],
)
def test_a_query_can_only_read(owner, query, cause):
    owner.define_list("sql", source=f'query = "{query}"')

    assert cause in pull_list().error
    assert owner.connection.execute("SELECT count(*) FROM units").fetchone() == (30,)


def test_a_querys_values_keep_their_meaning_in_any_session(owner):
    owner.connection.execute(
        "ALTER ROLE reader SET DateStyle = 'German'; ALTER ROLE reader SET TimeZone = 'Asia/Tokyo'"
    )
    kinds = {"at": "timestamp", "names": "translations", "serial": "identifier", "name": "text", "day": "date"}
    query = """
        SELECT 1 AS id, 7 AS name, timestamptz '2026-06-01 14:00:00.5+02' AS at, jsonb '{"de": "Wien"}' AS names,
            uuid '00000000-0000-0000-0000-000000000001' AS serial, date '2026-06-01' AS day WHERE 'a' LIKE '%';
    """
    fields = "[fields]\n" + "\n".join(f'{name} = {{ kind = "{kind}" }}' for name, kind in kinds.items())
    owner.define_list("sql", fields=fields, source=f"query = '''{query}'''")

    pull_list()

    expected = [
        "2026-06-01T12:00:00.500000Z",
        {"de": "Wien"},
        "00000000-0000-0000-0000-000000000001",
        "7",
        "2026-06-01",
    ]
    assert [get_state("unit:1")[name] for name in kinds] == expected


def test_no_secret_reaches_a_log_a_page_an_answer_or_a_table(owner, administrator_client, administrator_api, caplog):
    caplog.set_level(logging.DEBUG)
    owner.define_list("sql")
    responses = []
    for uri in (owner.uri.replace("/owner", "/absent"), f"{owner.uri} x", owner.uri.replace("s3", "a@s3"), owner.uri):
        responses.append(administrator_api.put(f"{LIST}/secret", {"secret": uri}, "application/json"))
        responses.append(administrator_client.post("/admin/handbook/unit/secret/", {"secret": uri, "_confirmed": 1}))
        responses.append(administrator_client.get(pull_list().get_absolute_url()))
    owner.define_list("file", name="token", source=f'url = "{owner.url}/absent?key={{secret}}"')
    pulls.set_secret(list_name="token", secret=PASSWORD, acting_user=get_system_user())
    assert "answered 404" in pull_list("token").error

    responses += [administrator_api.get(path) for path in (LIST, f"{LIST}/source")]
    responses += [administrator_client.get(f"/admin/handbook/unit/{page}/") for page in ("source", "secret")]
    tables = [list(model._base_manager.values()) for model in apps.get_models() if model._meta.managed]
    assert owner.requests[-1][0].endswith(PASSWORD)
    assert get_totals("unit", "live") == {"live": 30}
    assert PASSWORD not in str([caplog.text, tables, [response.content for response in responses]])


def test_a_files_secret_goes_only_to_the_origin_for_which_it_was_entered(pulled_file, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("Bearer abc\n"))
    call_command("handbook", "set-secret", "unit")
    pull_list()
    assert pulled_file.requests[-1][1]["Authorization"] == "Bearer abc"
    pulled_file.requests.clear()

    pulled_file.define_list("file", source=pulled_file.get_source("file").replace("127.0.0.1", "localhost"))

    assert "entered for another address" in pull_list().error
    assert pulled_file.requests == []


def test_rotating_the_encryption_key_keeps_a_lists_secret(owner, settings):
    owner.define_list("sql")
    settings.ENCRYPTION_KEYS = [new_key := Fernet.generate_key().decode(), *settings.ENCRYPTION_KEYS]

    assert rotate_secrets(acting_user=get_system_user()) == 1

    settings.ENCRYPTION_KEYS = [new_key]
    assert pull_list().status == "completed"


@pytest.mark.parametrize(
    "source",
    ['url = "file:///units.csv"', 'url = "https://user:word@example.com/a"', 'url = "https://{secret}.example.com"'],
)
def test_a_url_is_http_and_has_no_login(owner, source):
    with pytest.raises(InvalidInput, match="must start with https:// or http://, and have no login"):
        owner.define_list("file", source=source)


def test_a_pulled_list_is_outside_the_default_run_and_refuses_a_pull_during_anothers_window(pulled_file):
    assert "unit" not in runs.get_default_scope(get_catalog())
    run = start_run(types=["unit"])

    with pytest.raises(Refused, match=f"window of run {run.pk} is open"):
        pull_list()


def test_a_schedule_is_silent_until_it_finds_something_and_keeps_applying_during_the_review(owner, administrator):
    owner.define_list("sql")
    schedules.set_schedule(list_name="unit", timing=parse_timing(every=1), acting_user=administrator)
    schedules.start_scheduled_runs()
    assert not Job.objects.exists()
    run_schedule()
    owner.connection.execute("UPDATE units SET name = 'Changed' WHERE code = 'U029'")
    run_schedule()
    assert list(ResyncRun.objects.values_list("status", flat=True)) == ["completed", "completed"]
    assert get_alert_kinds() == set()

    owner.publish_rows(owner.rows[3:])
    run_schedule()

    run = get_latest_run()
    assert get_alert_kinds() == {"scheduled_run_found_candidates"}
    assert get_open_alerts().get().link == f"/admin/handbook/resyncrun/{run.pk}/change/"
    decision = {"run_id": run.pk, "resolution": Resolution.ARCHIVED, "acting_user": administrator}
    review.decide_candidates(selection=run.candidates.filter(entry="unit:U000"), **decision)
    owner.publish_rows([make_unit(2), make_unit(3, name="Changed"), *owner.rows[1:]])
    run_schedule()
    assert get_latest_run() == run
    assert get_state("unit:U003")["name"] == "Changed"
    assert get_state("unit:U000")["is_archived"]
    assert get_recommendations(run) == {"unit:U000": "archive", "unit:U001": "archive", "unit:U002": "keep"}


@pytest.mark.parametrize(("missing_count", "is_asked_again"), [(1, False), (5, True)], ids=["proven", "suspect"])
def test_a_schedule_asks_again_about_a_kept_entry_only_if_its_absence_was_unproven(
    owner, administrator, missing_count, is_asked_again
):
    owner.define_list("sql")
    schedules.set_schedule(list_name="unit", timing=parse_timing(every=1), acting_user=administrator)
    run_schedule()
    rows = owner.rows

    def keep_candidates():
        run = get_latest_run()
        decision = {"run_id": run.pk, "resolution": Resolution.KEPT, "acting_user": administrator}
        review.decide_candidates(selection=run.candidates.all(), **decision)

    owner.publish_rows(rows[missing_count:])
    run_schedule()
    keep_candidates()
    run_schedule()

    assert get_latest_run().candidates.count() == missing_count * is_asked_again
    assert ("scheduled_run_found_candidates" in get_alert_kinds()) is is_asked_again
    if not is_asked_again:
        pull_list()
        assert get_recommendations(get_latest_run()) == {"unit:U000": "archive"}
    keep_candidates()
    for published_rows in (rows, rows[1:]):
        owner.publish_rows(published_rows)
        run_schedule()
    assert get_recommendations(get_latest_run()) == {"unit:U000": "archive"}


def test_each_list_is_overdue_by_its_own_last_comparison_with_its_source(hundred_cities, pulled_file):
    def get_overdue_names():
        check_run_alerts(get_database_time())
        return get_open_alerts().get(kind="reconciliation_overdue").message.rpartition(": ")[2]

    Change.objects.update(occurred_at=F("occurred_at") - timedelta(days=91))
    SourceState.objects.update(pulled_at=F("pulled_at") - timedelta(days=91))

    assert get_overdue_names() == "country, city, unit."
    pull_list()
    assert get_overdue_names() == "country, city."


def test_a_schedule_of_a_topic_opens_a_window_once_the_last_run_has_ended(hundred_cities, administrator):
    schedules.set_schedule(list_name="city", timing=parse_timing(every=1), acting_user=administrator)
    earlier = start_run()
    run_schedule()
    assert get_latest_run() == earlier

    runs.cancel_run(run_id=earlier.pk, acting_user=administrator)
    schedules.start_scheduled_runs()

    assert get_latest_run().is_scheduled
    assert get_latest_run().types == ["city"]


def test_the_api_and_the_admin_pull_and_schedule(pulled_file, administrator_api, administrator_client):
    pulled_file.publish_rows([make_unit(0, name="Changed"), *pulled_file.rows[1:]])
    assert administrator_api.post(f"{LIST}/pull").status_code == 202
    assert administrator_api.post(f"{LIST}/pull").json()["code"] == "lane_busy"
    assert administrator_api.post("admin/handbook/lists/city/pull").json()["code"] == "not_pulled"
    run_jobs()
    assert get_state("unit:U000")["name"] == "Changed"

    pulled = administrator_client.post("/admin/handbook/unit/pull/", {"_confirmed": 1})
    administrator_client.post("/admin/handbook/unit/schedule/", {"_confirmed": 1, "cron": "0 3 * * 7"})

    assert pulled.url == Job.objects.latest("pk").get_absolute_url()
    assert administrator_api.get(f"{LIST}/source").json()["schedule"]["cron"] == "0 3 * * 0"
    assert administrator_api.put(f"{LIST}/schedule", orjson.dumps({"every": 0})).status_code == 422
    assert administrator_api.put(f"{LIST}/schedule", orjson.dumps({"every": 6})).json()["schedule"]["every"] == 6
    assert b"Every 6 hours" in administrator_client.get("/admin/handbook/unit/source/").content
    assert administrator_api.delete(f"{LIST}/schedule").json()["schedule"] is None
