import signal
from contextlib import ExitStack
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from core.models import AuditEvent
from handbook.models import Entry
from sandbox.demo import entities, handbook, matching, snapshots, sources, subdivisions
from sandbox.demo.context import DemoContext
from sandbox.errors import SandboxError
from sandbox.initialization import ADMIN_USERNAME, format_login_hint
from sandbox.state_directory import write_environment
from sandbox.upstream.lists import CREDIT

# In this order: the others refer to the handbook's entries.
SECTIONS = (handbook, subdivisions, sources, entities, matching, snapshots)
DEMO_DIRECTORY = settings.REFDESK_HOME / "demo"


def initialize_demo_directory() -> None:
    """Mark REFDESK_HOME as the demo's, before the workers start. Raises SandboxError if it holds other data."""
    has_been_used = Entry.objects.exists() or AuditEvent.objects.exclude(action__regex=r"^(user|token)\.").exists()
    if has_been_used and not DEMO_DIRECTORY.exists():
        raise SandboxError(f"{settings.REFDESK_HOME} holds data of your own. Give the demo another REFDESK_HOME.")
    DEMO_DIRECTORY.mkdir(exist_ok=True)
    # The snapshot schedule catches up from day 0, so day 0 must be recent.
    last_week = timezone.now().date() - timedelta(days=7)
    write_environment(settings.REFDESK_HOME, {}, REFDESK_SNAPSHOT_START_DATE=last_week.isoformat())


def run_demo(*, has_real_kafka: bool, then_exit: bool) -> None:
    with ExitStack() as cleanup:
        with Progress("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()) as progress:
            demo = DemoContext(
                User.objects.get(username=ADMIN_USERNAME), DEMO_DIRECTORY, progress, cleanup, has_real_kafka
            )
            summaries = [section.run_section(demo) for section in SECTIONS]
        print("", *summaries, CREDIT, "", *demo.next_steps, "", sep="\n")
        print(f"A report awaits your review: {demo.report_url}", format_login_hint(), sep="\n")
        if then_exit:
            print("Stopping. `refdesk up` serves this data again, at the same address.")
        else:
            print("Still serving. Ctrl-C stops everything, and the data stays.")
            signal.pause()
