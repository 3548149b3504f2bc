"""Where settings come from: the real environment first, then `$REFDESK_HOME/env`."""

import csv
import os
from pathlib import Path

import environ

REFDESK_HOME = Path(os.environ.get("REFDESK_HOME") or ".refdesk").resolve()


class Environment(environ.Env):
    # A copy, so that `os.environ` contains only what the user set, which `refdesk up` relies on.
    ENVIRON = dict(os.environ)


Environment.read_env(REFDESK_HOME / "env")
env = Environment()


def get_list_variable(name: str) -> list[str]:
    """Split the variable `name` at commas. An item that contains a comma is written in double quotes."""
    items = next(csv.reader([env.ENVIRON.get(name, "")], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def get_prefixed_variables(prefix: str) -> dict[str, str]:
    return {name.removeprefix(prefix): value for name, value in env.ENVIRON.items() if name.startswith(prefix)}
