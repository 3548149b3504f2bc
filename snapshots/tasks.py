from celery import shared_task

from snapshots.services import schedule, stored_files


@shared_task(name="snapshots.send_due")
def send_due_snapshots() -> None:
    schedule.create_list_switches()
    schedule.send_due_snapshots()


@shared_task(name="snapshots.prune")
def prune_files() -> None:
    stored_files.prune_files()
