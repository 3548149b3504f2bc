"""Kinds of job that exist only in tests. Their data is groups, which any transaction can write and count."""

from concurrent.futures import ThreadPoolExecutor

from django.contrib.auth.models import Group
from django.db import connection

from core.accounts.roles import Permission
from core.jobs.registry import Kind, register

# What the next steps do, set by each test.
SCRIPT = []


def run_next_scripted_step(work, **arguments):
    SCRIPT.pop(0)(work)


def write_group(work, name):
    Group.objects.create(name=f"job:{name}")
    work.count(ok=1)


def write_group_and_add_phase(work, name):
    write_group(work, name)
    work.then(write_group, [{"name": f"{name}-child"}])


def get_written_names():
    names = Group.objects.filter(name__startswith="job:").order_by("pk").values_list("name", flat=True)
    return [name.removeprefix("job:") for name in names]


def call_in_other_connection(function):
    """Call it on another database session, as another process would."""

    def call():
        try:
            return function()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(call).result()


ATOMIC = register(Kind(name="test_atomic", label="Atomic", step="tests.jobs.steps.run_next_scripted_step"))
RESUMABLE = register(
    Kind(name="test_resumable", label="Resumable", step="tests.jobs.steps.run_next_scripted_step", atomic=False)
)
GUARDED = register(
    Kind(
        name="test_guarded",
        label="Guarded",
        step="tests.jobs.steps.run_next_scripted_step",
        permission=Permission.ADMINISTER,
    )
)
