from typing import Any

from core.commands import RefdeskCommand
from sandbox.errors import SandboxError


class SandboxCommand(RefdeskCommand):
    """Imports what it needs inside `handle`, because production installs leave out the `demo` extra."""

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except ModuleNotFoundError as error:
            raise SandboxError(f"{error}. Install Refdesk with its `demo` extra: pip install '.[demo]'.") from error
