import pytest

from core.jobs.lifecycle import submit
from tests.jobs import steps


@pytest.fixture
def submit_job(transactional_db, settings, operator):
    """`submit_job(step, ...)` submits a job that does one of these at each attempt. `run_ready_chunks()` runs it."""
    settings.CELERY_TASK_ALWAYS_EAGER = False
    settings.REFDESK_JOB_RETRY_SECONDS = 0
    steps.SCRIPT.clear()

    def submit_script(*script, kind=steps.ATOMIC, acting_user=operator, **options):
        steps.SCRIPT.extend(script)
        return submit(kind=kind, acting_user=acting_user, **options)

    return submit_script
