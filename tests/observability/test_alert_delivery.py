from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import orjson
import pytest
from django.db import connection
from django.utils import timezone

from core.alerts import clear_alert, get_open_alerts, raise_alert
from core.models import Alert
from core.observability.tasks import deliver_alerts
from sandbox.services.base import LOOPBACK, find_free_port
from tests.support.servers import run_http_endpoint, run_mail_server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.django_db


@pytest.fixture
def webhook(settings):
    with run_http_endpoint() as endpoint:
        settings.ALERT_WEBHOOK_URL = f"{endpoint.url}/hooks/s3cret"
        yield endpoint


@pytest.fixture
def mailbox(settings):
    with run_mail_server() as mailbox:
        settings.ALERT_EMAILS = ["ops@example.org"]
        settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
        settings.EMAIL_HOST, settings.EMAIL_PORT = LOOPBACK, mailbox.port
        yield mailbox


def get_payload_fields(webhook, *fields):
    return [tuple(orjson.loads(body)[field] for field in fields) for _, body in webhook.accepted]


def test_real_workers_deliver_an_alert_to_a_mail_server_and_a_webhook(spawn, webhook, mailbox):
    raise_alert("disk_full", "The disk is full.", link="/admin/")
    destinations = {
        "REFDESK_ALERT_EMAILS": "ops@example.org, lead@example.org",
        "REFDESK_EMAIL_URL": f"smtp://{LOOPBACK}:{mailbox.port}",
        "REFDESK_ALERT_WEBHOOK_URL": webhook.url,
    }
    spawn("worker", "tasks", "--concurrency=1", env=destinations)
    spawn("beat")

    wait_until(lambda: webhook.accepted and mailbox.messages)

    assert get_payload_fields(webhook, "event", "kind", "url")[0] == ("raised", "disk_full", "http://localhost/admin/")
    assert mailbox.messages[0]["Subject"] == "[Refdesk] Alert: The disk is full."
    assert mailbox.messages[0]["To"] == "ops@example.org, lead@example.org"


def test_raise_and_clear_are_each_sent_once(webhook):
    for message in ("Late by 5 minutes.", "Late by 6 minutes."):
        raise_alert("late", message)
        deliver_alerts()
    clear_alert("late")
    deliver_alerts()
    deliver_alerts()

    assert get_payload_fields(webhook, "event", "message") == [
        ("raised", "Late by 5 minutes."),
        ("cleared", "Late by 6 minutes."),
    ]


def test_a_recently_cleared_alert_is_sent_but_an_old_one_is_not(webhook):
    Alert.objects.create(kind="old", cleared_at=timezone.now() - timedelta(days=1))
    raise_alert("brief", "It came and went.")
    clear_alert("brief")

    deliver_alerts()

    assert get_payload_fields(webhook, "kind", "event") == [("brief", "raised"), ("brief", "cleared")]


def test_a_failing_webhook_is_reported_by_mail_without_its_url_and_is_retried(webhook, mailbox):
    webhook.get_status = lambda body: 500
    raise_alert("late", "Late.")
    deliver_alerts()
    deliver_alerts()

    assert [message["Subject"] for message in mailbox.messages] == [
        "[Refdesk] Alert: Late.",
        "[Refdesk] Alert: Alerts cannot be sent by webhook: HTTP status 500. Refdesk keeps trying.",
    ]

    webhook.get_status = lambda body: 200
    deliver_alerts()

    assert get_payload_fields(webhook, "kind") == [("late",)]
    assert [alert.kind for alert in get_open_alerts()] == ["late"]


def test_a_mail_server_that_is_down_does_not_block_the_webhook(settings, webhook, mailbox):
    settings.EMAIL_PORT = find_free_port()
    raise_alert("late", "Late.")

    deliver_alerts()

    assert get_payload_fields(webhook, "kind") == [("late",)]
    assert "ConnectionRefusedError" in get_open_alerts().get(subject="email").message


def test_one_rejected_alert_does_not_block_the_next(webhook):
    webhook.get_status = lambda body: 400 if b"first" in body else 200
    raise_alert("first", "One.")
    raise_alert("second", "Two.")

    deliver_alerts()

    assert get_payload_fields(webhook, "kind") == [("second",)]


def test_a_message_stays_text_in_a_mail_header_and_in_a_chat(webhook, mailbox):
    raise_alert("odd", "Source Тверь\r\nBcc: x@example.org <!channel>")

    deliver_alerts()

    (message,) = mailbox.messages
    assert message["Subject"].strip() == "[Refdesk] Alert: Source Тверь Bcc: x@example.org <!channel>"
    assert message["Bcc"] is None
    assert "&lt;!channel&gt;" in get_payload_fields(webhook, "text")[0][0]


@pytest.mark.django_db(transaction=True)
def test_overlapping_deliveries_send_each_alert_once(webhook):
    for number in range(10):
        raise_alert("late", "Late.", subject=str(number))

    def deliver_in_thread(_):
        deliver_alerts()
        connection.close()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(deliver_in_thread, range(3)))

    assert sorted(get_payload_fields(webhook, "subject")) == [(str(number),) for number in range(10)]


def test_recipients_without_a_mail_server_stop_the_start(refdesk):
    result = refdesk("worker", "tasks", env={"REFDESK_ALERT_EMAILS": "ops@example.org"}, timeout=60)

    assert result.returncode == 1
    assert "REFDESK_ALERT_EMAILS needs REFDESK_EMAIL_URL" in result.stderr
