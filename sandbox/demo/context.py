import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from rich.progress import Progress

from sandbox.errors import SandboxError

TIMEOUT_SECONDS = 300


@dataclass
class DemoContext:
    """The state that the demo's sections share."""

    admin: User
    directory: Path
    progress: Progress
    cleanup: ExitStack
    has_real_kafka: bool
    # Printed last: what the user can do now, and above all the report to review.
    next_steps: list[str] = field(default_factory=list)
    report_url: str = ""

    def enter_context[T](self, resource: AbstractContextManager[T]) -> T:
        """Keep `resource`, such as a simulated server, open until the demo stops."""
        return self.cleanup.enter_context(resource)

    def build_url(self, path: str) -> str:
        return f"{settings.REFDESK_URL}{path}"

    def wait_until(self, label: str, is_done: Callable[[], object]) -> None:
        self.wait_for_count(label, lambda: int(bool(is_done())), total=1)

    def wait_for_count(self, label: str, get_count: Callable[[], int], *, total: int) -> None:
        """Show a progress bar until `get_count()` reaches `total`. Raises SandboxError after TIMEOUT_SECONDS."""
        task_id = self.progress.add_task(label, total=total)
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (completed := get_count()) < total:
            if time.monotonic() > deadline:
                raise SandboxError(f"Timed out after {TIMEOUT_SECONDS} s at: {label} ({completed:,} of {total:,}).")
            self.progress.update(task_id, completed=completed)
            time.sleep(0.2)
        self.progress.update(task_id, completed=total)
