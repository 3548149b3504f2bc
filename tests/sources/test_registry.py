import itertools
from datetime import timedelta

import orjson
import pytest
import time_machine
from django.core.exceptions import PermissionDenied
from django.core.management import call_command
from django.utils import timezone
from waffle.models import Switch

from core import audit
from core.accounts.roles import get_system_user
from core.alerts import get_open_alerts
from core.errors import InvalidInput, Refused
from core.models import Alert
from sources import platforms, services, tasks
from sources.models import Source, SourceHealth
from sources.results import CollectionResult
from sources.states import RegistryStatus
from tests.support.admin import get_page_messages, run_action

pytestmark = pytest.mark.django_db

SUCCESS = CollectionResult(fetched_count=3)
FAILURE = CollectionResult(error="It answered 500.")
REFUSAL = CollectionResult(error="It answered 401.", access_restricted=True)


def add_source(name="shop", platform="http", base_url="http://127.0.0.1:9"):
    source = Source(name=name, platform=platform, base_url=base_url)
    services.save_source(source=source, acting_user=get_system_user())
    return source


def apply_events(source, *events):
    """Apply outcomes and use cases in turn, and return the status after them."""
    for event in events:
        if isinstance(event, CollectionResult):
            services.record_result(source_id=source.pk, result=event, acting_user=get_system_user())
        else:
            event(source_id=source.pk, acting_user=get_system_user())
    source.refresh_from_db()
    return source.registry_status


def set_flag(*, active):
    flag = Switch.objects.get(name="source.registry-status")
    flag.active = active
    flag.save()


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([], "DISCOVERED"),
        ([CollectionResult(fetched_count=0)], "DISCOVERED"),
        ([SUCCESS], "ACTIVE"),
        ([FAILURE], "TRANSIENT_FAILURE"),
        ([SUCCESS, FAILURE], "TRANSIENT_FAILURE"),
        ([FAILURE, CollectionResult(fetched_count=0)], "TRANSIENT_FAILURE"),
        ([FAILURE, SUCCESS], "ACTIVE"),
        ([SUCCESS, REFUSAL], "ACCESS_RESTRICTED"),
        ([REFUSAL, SUCCESS], "ACTIVE"),
        ([REFUSAL, FAILURE], "TRANSIENT_FAILURE"),
        ([SUCCESS, services.disable_source], "DISABLED"),
        ([services.disable_source, SUCCESS, FAILURE, REFUSAL], "DISABLED"),
        ([SUCCESS, services.disable_source, services.enable_source], "DISCOVERED"),
        ([REFUSAL, services.disable_source, SUCCESS, services.enable_source], "DISCOVERED"),
        ([services.disable_source, services.enable_source, SUCCESS], "ACTIVE"),
    ],
)
def test_the_status_follows_what_happens(events, status):
    source = add_source()

    assert apply_events(source, *events) == status
    tasks.refresh_statuses()
    assert apply_events(source) == status


def test_a_source_is_unsupported_until_its_platform_has_a_connector(monkeypatch):
    source = add_source(platform="fax")
    assert apply_events(source, SUCCESS) == "UNSUPPORTED"
    assert apply_events(source, services.disable_source, services.enable_source) == "UNSUPPORTED"

    monkeypatch.setattr(platforms, "supported_names", {"fax"})
    tasks.refresh_statuses()

    assert apply_events(source) == "DISCOVERED"


def test_no_outcome_can_follow_disabled_or_unsupported_directly():
    forbidden = {(a, b) for a, b in itertools.permutations(RegistryStatus, 2) if not a.can_transit_to(b)}

    outcomes = ["ACTIVE", "TRANSIENT_FAILURE", "ACCESS_RESTRICTED"]
    assert forbidden == {*itertools.product(["DISABLED", "UNSUPPORTED"], outcomes), ("DISABLED", "UNSUPPORTED")}


def test_moving_to_the_same_status_returns_false_and_leaves_the_time_alone():
    source = add_source()
    apply_events(source, SUCCESS)
    since = source.registry_status_changed_at

    assert services.transition_status(source, RegistryStatus.ACTIVE, "Again.", get_system_user()) is False
    apply_events(source, SUCCESS)

    assert source.registry_status_changed_at == since
    assert source.status_changes.count() == 2


def test_each_move_is_logged_with_its_cause_and_actor(administrator):
    source = add_source()
    apply_events(source, FAILURE)

    services.disable_source(source_id=source.pk, acting_user=administrator, reason="The contract ended.")

    assert list(source.status_changes.values_list("previous", "status", "cause", "actor__username")) == [
        ("TRANSIENT_FAILURE", "DISABLED", "The contract ended.", "administrator"),
        ("DISCOVERED", "TRANSIENT_FAILURE", "It answered 500.", "system"),
        (None, "DISCOVERED", "Registered.", "system"),
    ]
    assert audit.get_events(source).first().action == "source.disabled"
    with pytest.raises(Refused, match="already disabled"):
        apply_events(source, services.disable_source)


def fail_on_days(source, *days):
    start = timezone.now()
    for day in days:
        with time_machine.travel(start + timedelta(days=day), tick=False):
            apply_events(source, FAILURE)
    return start


def test_three_days_of_failing_raise_one_alert_and_no_seventh_status():
    source = add_source()
    fail_on_days(source, 0, 1, 2.99)
    assert not get_open_alerts()

    start = fail_on_days(source, 3, 4)

    assert SourceHealth.objects.get().broken_since == start + timedelta(days=3)
    assert apply_events(source) == "TRANSIENT_FAILURE"
    assert [alert.kind for alert in Alert.objects.all()] == ["source_broken"]
    assert apply_events(source, SUCCESS) == "ACTIVE"
    assert get_open_alerts().count() == 0
    assert SourceHealth.objects.get().broken_since is None


def test_a_success_starts_the_three_days_again():
    source = add_source()
    apply_events(source, FAILURE, SUCCESS)

    fail_on_days(source, 2, 4)

    assert not get_open_alerts()


def test_with_the_flag_off_statuses_are_unchanged_while_the_rest_works_and_then_catch_up():
    broken, switched_off, revived = add_source("broken"), add_source("switched-off"), add_source("revived")
    apply_events(revived, services.disable_source)
    before = list(Source.objects.values_list("registry_status", "registry_status_changed_at"))
    set_flag(active=False)

    fail_on_days(broken, 0, 3)
    apply_events(switched_off, services.disable_source)
    apply_events(revived, services.enable_source, SUCCESS)
    tasks.refresh_statuses()

    assert list(Source.objects.values_list("registry_status", "registry_status_changed_at")) == before
    assert get_open_alerts().get().subject == "broken"
    assert bool(switched_off.disabled_at)
    set_flag(active=True)
    assert [apply_events(each) for each in (broken, switched_off, revived)] == [
        "TRANSIENT_FAILURE",
        "DISABLED",
        "ACTIVE",
    ]
    assert [change.status for change in revived.status_changes.all()[:3]] == ["ACTIVE", "DISCOVERED", "DISABLED"]


def test_the_backfill_computes_missing_statuses_and_a_second_run_changes_none(tmp_path, capsys):
    then = "2026-01-01T00:00:00Z"
    facts = {
        "DISCOVERED": {},
        "UNSUPPORTED": {"platform": "fax", "seeded_at": then},
        "ACTIVE": {"seeded_at": then},
        "DISABLED": {"seeded_at": then, "disabled_at": then},
        "TRANSIENT_FAILURE": {"seeded_at": then},
    }
    rows = [
        {"model": "sources.source", "pk": pk, "fields": {"name": name, "base_url": "http://127.0.0.1:9", **fields}}
        for pk, (name, fields) in enumerate(facts.items(), 901)
    ]
    rows.append({"model": "sources.sourcehealth", "pk": 905, "fields": {"consecutive_failures": 2}})
    (tmp_path / "sources.json").write_bytes(orjson.dumps(rows))
    call_command("loaddata", tmp_path / "sources.json", verbosity=0)

    call_command("backfill_source_status")
    call_command("backfill_source_status", "--json")

    assert capsys.readouterr().out == 'changed: 5\n{"changed":0}\n'
    assert dict(Source.objects.values_list("name", "registry_status")) == {name: name for name in facts}


def test_a_source_added_with_the_flag_off_is_backfilled_from_the_admin(administrator_client):
    set_flag(active=False)
    source = add_source()
    assert apply_events(source) is None

    assert get_page_messages(run_action(administrator_client, "backfill_selected", source)) == ["Statuses changed: 1."]
    assert apply_events(source) == "DISCOVERED"


def test_an_operator_may_not_edit_or_disable_a_source(operator):
    source = add_source()

    with pytest.raises(PermissionDenied):
        services.save_source(source=source, acting_user=operator)
    with pytest.raises(PermissionDenied):
        services.disable_source(source_id=source.pk, acting_user=operator)


@pytest.mark.parametrize(
    "url",
    ["", "127.0.0.1", "ftp://127.0.0.1", "http://a:b@127.0.0.1", "http://127.0.0.1/?key=1", "http://[", "http://a:x"],
)
def test_a_base_url_is_required_and_holds_no_secret(url):
    with pytest.raises(InvalidInput, match="base_url"):
        add_source(base_url=url)


def test_the_api_lists_each_sources_name_and_status(viewer_api):
    add_source("b", platform="fax")
    apply_events(add_source("a"), SUCCESS)

    first = viewer_api.get("sources", {"limit": 1}).json()
    second = viewer_api.get("sources", {"cursor": first["next"]}).json()

    listed = [(item["name"], item["registry_status"]) for item in first["items"] + second["items"]]
    assert listed == [("a", "ACTIVE"), ("b", "UNSUPPORTED")]
