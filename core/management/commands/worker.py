import os
import sys
from enum import StrEnum
from typing import Annotated, Any

from celery import current_app
from django.conf import settings
from django.utils.module_loading import import_string
from django_structlog.celery.steps import DjangoStructLogInitStep
from typer import Option

from core.commands import ServerCommand
from core.kafka.worker_threads import create_bootstep


class Role(StrEnum):
    CONSUMER = "consumer"
    PUBLISHER = "publisher"
    TASKS = "tasks"
    JOBS = "jobs"


class Command(ServerCommand):
    help = (
        "Run a Celery worker. `consumer` applies the source's events, `publisher` sends our changes, "
        "`tasks` runs short periodic work, and `jobs` runs long work."
    )

    def handle(
        self, role: Role, concurrency: Annotated[int, Option(min=1, help="Processes, for `tasks` and `jobs`.")] = 2
    ) -> None:
        self.check_configuration()
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        # A thread that returns from PostgreSQL would otherwise wait 5 ms for one that is parsing the next batch.
        sys.setswitchinterval(0.0005)
        app: Any = current_app
        app.steps["worker"].add(DjangoStructLogInitStep)
        if role in settings.WORKER_LOOPS:
            app.steps["worker"].add(create_bootstep(import_string(settings.WORKER_LOOPS[role])))
            pool_options = ["--pool=solo"]
        else:
            pool_options = [f"--concurrency={concurrency}"]
        isolation_options = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        hostname_option = f"--hostname={role}-{os.getpid()}@%h"
        app.worker_main(["--quiet", "worker", f"--queues={role}", hostname_option, *pool_options, *isolation_options])
