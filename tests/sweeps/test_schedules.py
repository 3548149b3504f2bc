import re
from datetime import UTC, datetime

import orjson
import pytest
import time_machine
from celery import current_app
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask
from django_celery_beat.schedulers import ModelEntry
from waffle.models import Switch

from core import audit
from core.alerts import get_open_alerts
from core.errors import InvalidInput
from core.jobs.models import Job
from core.schedules import find_schedule_error, get_timing, parse_timing
from core.web.admin.base import get_admin_url
from ingestion.sweeps import tasks

FORM = {"name": "Prices", "task": "sweeps.sweep", "kwargs": '{"source": "acme"}', "every": 1, "enabled": "on"}


@pytest.fixture
def install_built_in_schedules(db):
    """Return a function that installs the built-in schedules, as beat does at each start."""
    return lambda: [ModelEntry.from_entry(name, **entry) for name, entry in current_app.conf.beat_schedule.items()]


def test_a_schedule_skips_a_sweep_that_is_still_running(source):
    tasks.start_scheduled_sweep(source="acme", kind="catalog")
    tasks.start_scheduled_sweep(source="acme", kind="catalog")

    assert Job.objects.get().submitted_by.username == "system"


@pytest.mark.parametrize(
    ("kwargs", "cause"),
    [
        ('{"source": "acme", "customer": "eve"}', "no active key of the customer eve"),
        ('{"source": "acne"}', "no source named 'acne'"),
        ('{"source": "acme", "type": "catalog"}', "unexpected keyword argument 'type'"),
    ],
)
def test_a_schedule_that_cannot_run_is_an_alert_until_it_is_fixed(source, kwargs, cause):
    hourly = IntervalSchedule.objects.create(every=1, period="hours")
    PeriodicTask.objects.create(name="Prices", task="sweeps.sweep", interval=hourly, kwargs=kwargs)
    tasks.check_schedules()
    assert cause in get_open_alerts().get().message

    PeriodicTask.objects.filter(name="Prices").update(kwargs='{"source": "acme"}')
    tasks.check_schedules()

    assert not get_open_alerts()


@pytest.mark.parametrize(
    ("weekday", "expected"),
    [("7", {0}), ("5-7", {5, 6, 0}), ("1-7", set(range(7))), ("mon,7", {0, 1}), ("1-2", {1, 2})],
)
def test_weekday_7_is_sunday(source, administrator_client, weekday, expected):
    administrator_client.post(get_admin_url(PeriodicTask, "add"), FORM | {"every": "", "cron": f"0 3 * * {weekday}"})

    assert PeriodicTask.objects.get().schedule.day_of_week == expected


def test_a_stored_weekday_7_is_an_alert(db):
    sunday = CrontabSchedule.objects.create(day_of_week="7")
    PeriodicTask.objects.create(name="Weekly", task="jobs.prune", crontab=sunday)

    tasks.check_schedules()

    assert get_open_alerts().get().kind == "schedule_broken"
    assert "weekday 7" in get_open_alerts().get().message


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "either an interval"),
        ({"every": 1, "cron": "* * * * *"}, "not both"),
        ({"every": 0}, "between 1 and"),
        ({"every": 1, "period": "microseconds"}, "`period` must be"),
        ({"cron": "0 3 * *"}, "needs 5 fields"),
        ({"cron": "60 3 * * *"}, "not valid"),
        ({"cron": "0 3 * * 8"}, "not valid"),
        ({"cron": "*/0 3 * * *"}, "not valid"),
        ({"cron": "0, 3 * * *"}, "not valid"),
        ({"cron": "0 3 30 2 *"}, "never occurs"),
        ({"cron": "0 3 * * *", "timezone": "Mars"}, "IANA"),
    ],
)
def test_an_invalid_timing_is_rejected_with_the_cause(values, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_timing(**values)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kwargs": "{}"}, "'source'"),
        ({"kwargs": "[]"}, "Expected `object`"),
        ({"kwargs": '{"source": 1}'}, "`source` of sweeps.sweep is invalid"),
        ({"kwargs": '{"source": "acne"}'}, "no source named 'acne'"),
        ({"kwargs": '{"source": "acme", "kind": "prices"}'}, "no kind of sweep"),
        ({"task": "jobs.prune"}, "unexpected keyword argument 'source'"),
        ({"name": "jobs.prune"}, "built-in schedule"),
        ({"every": ""}, "either an interval"),
    ],
)
def test_the_form_rejects_a_schedule_that_cannot_run(source, administrator_client, change, cause):
    response = administrator_client.post(get_admin_url(PeriodicTask, "add"), FORM | change)

    [[error]] = response.context["adminform"].form.errors.values()
    assert cause in error
    assert not PeriodicTask.objects.exists()


def test_a_built_in_schedule_accepts_only_the_edits_that_survive_a_restart(
    install_built_in_schedules, administrator_client
):
    install_built_in_schedules()
    schedule = PeriodicTask.objects.get(name="jobs.prune")

    administrator_client.post(get_admin_url(schedule), {"name": "other", "every": 5, "description": "Paused."})
    edited = PeriodicTask.objects.values("name", "interval", "enabled", "description").get(pk=schedule.pk)
    install_built_in_schedules()

    assert edited == {
        "name": "jobs.prune",
        "interval": schedule.interval_id,
        "enabled": False,
        "description": "Paused.",
    }
    assert PeriodicTask.objects.values(*edited).get(pk=schedule.pk) == edited
    assert administrator_client.get(get_admin_url(schedule, "delete")).status_code == 403
    assert {find_schedule_error(schedule) for schedule in PeriodicTask.objects.all()} == {""}


def test_a_sweep_is_scheduled_and_edited_from_its_sources_page(source, administrator_client):
    url, form = get_admin_url(source, "schedule"), {"_confirmed": 1, "kind": "catalog", "enabled": "on"}
    rejected = administrator_client.post(url, form | {"every": 2, "customer": "eve"})
    assert "no active key of the customer eve" in rejected.content.decode()

    administrator_client.post(url, form | {"every": 2, "period": "hours"})
    schedule = PeriodicTask.objects.get()
    edit_url = f"{url}?schedule={schedule.pk}"
    assert edit_url in administrator_client.get(get_admin_url(source)).content.decode()
    assert administrator_client.get(edit_url).context["form"].initial["every"] == 2
    administrator_client.post(edit_url, form | {"cron": "0 3 * * 7", "timezone": "Europe/Berlin"})

    schedule = PeriodicTask.objects.get()
    assert str(get_timing(schedule)) == "0 3 * * 0 (Europe/Berlin)"
    assert audit.get_events(schedule).first().details["changes"]["timing"]["old"] == "Every 2 hours"
    with time_machine.travel(datetime(2027, 1, 10, 2, 0, 30, tzinfo=UTC)):
        assert schedule.schedule.is_due(datetime(2027, 1, 9, tzinfo=UTC)).is_due
    current_app.tasks[schedule.task](**orjson.loads(schedule.kwargs))
    assert Job.objects.get().title == "Sweep acme (catalog)"
    administrator_client.post(get_admin_url(schedule, "delete"), {"post": "yes"})
    assert not PeriodicTask.objects.exists()


def test_a_flags_name_cannot_be_edited(administrator_client):
    flag = Switch.objects.get(name="source.registry-status")

    administrator_client.post(get_admin_url(flag), {"name": "renamed", "note": "Off for now."})

    assert Switch.objects.get(name="source.registry-status").note == "Off for now."


@pytest.mark.parametrize("model", [Switch, PeriodicTask])
def test_pages_do_not_show_the_names_of_libraries(viewer_client, model):
    text = re.sub(r"<[^>]+>", " ", viewer_client.get(get_admin_url(model)).content.decode())

    assert not re.search(r"(?i)django-waffle|periodic task|switches", text)


@pytest.mark.parametrize("values", [{"every": 26}, {"cron": "0 3 * * 7", "timezone": "Europe/Berlin"}])
def test_a_timing_is_due_from_its_next_occurrence(values):
    timing, saturday = parse_timing(**values), datetime(2027, 1, 9, tzinfo=UTC)
    for hour, expected in ((1, False), (2, True), (9, True)):
        with time_machine.travel(datetime(2027, 1, 10, hour, 30, tzinfo=UTC)):
            assert timing.is_due(saturday) == expected, hour
