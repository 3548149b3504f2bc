import atexit
import gc
import os
import sys

from django.core.management import execute_from_command_line


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
    if "--help" not in sys.argv:
        os.environ.setdefault("TYPER_USE_RICH", "false")  # Or typer imports a Markdown renderer for every command.
    # The default threshold runs hundreds of collections while modules are imported, which free nothing.
    gc.set_threshold(50_000)
    # Skips the garbage collection of all modules at exit, which takes a third of a short command's time.
    atexit.register(gc.freeze)
    execute_from_command_line()
