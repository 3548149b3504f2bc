"""The kinds of job, and the names of their steps. Each app registers its own in a `kinds` module."""

from collections.abc import Callable
from dataclasses import dataclass

from django.utils.module_loading import import_string

from core.accounts.roles import Permission
from core.errors import NotFound
from core.jobs.models import Job


@dataclass(frozen=True, kw_only=True)
class Kind:
    name: str
    label: str
    # The first step, `step(work, **params)`. A name from `register_steps`, or a dotted path.
    step: str
    # Needed to submit, cancel and retry, and still held by the submitter whenever a step starts.
    permission: Permission = Permission.OPERATE
    # Each step is one transaction. Otherwise it commits as it goes, inside `work.transaction()`.
    atomic: bool = True
    # It replaces or deletes the data of its lane, so a retry after a later job of that lane needs `overwrite`.
    overwrites: bool = False
    # Returns the URL of the upload page with the job's settings, for its corrected errors file.
    build_fix_url: Callable[[Job], str] | None = None


KINDS: dict[str, Kind] = {}


def register(kind: Kind) -> Kind:
    if KINDS.setdefault(kind.name, kind) != kind:
        raise ValueError(f"Two kinds of job are named {kind.name}.")
    return kind


def get_kind(name: str) -> Kind:
    if name not in KINDS:
        raise NotFound(f"There is no kind of job named {name!r}.")
    return KINDS[name]


STEP_PATHS: dict[str, str] = {}


def register_steps(namespace: str, /, **paths: str) -> None:
    """Give each step the name `<namespace>:<keyword>`. `paths` are dotted, so only workers import their libraries.

    Chunks store a step's name and its keyword arguments, and a failed job can be retried in any later release. A
    named step can therefore move, but a change to its name or parameters needs a data migration.
    """
    for keyword, path in paths.items():
        name = f"{namespace}:{keyword}"
        if STEP_PATHS.setdefault(name, path) != path:
            raise ValueError(f"Step name {name!r} is registered for both {STEP_PATHS[name]} and {path}.")


def get_step_name(step: Callable[..., None], kind: Kind) -> str:
    """Return the registered name of `step`, or its dotted path if `kind` itself starts from a dotted path."""
    path = f"{step.__module__}.{step.__qualname__}"
    name = next((name for name, registered_path in STEP_PATHS.items() if registered_path == path), None)
    if name is None and kind.step in STEP_PATHS:
        raise LookupError(f"Step {path} of kind {kind.name!r} has no name. Add it to `register_steps`.")
    return name or path


def load_step(name: str) -> Callable[..., None]:
    step: Callable[..., None] = import_string(STEP_PATHS.get(name, name))
    return step
