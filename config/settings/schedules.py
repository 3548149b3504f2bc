"""The built-in periodic tasks."""

_INTERVAL_SECONDS_BY_TASK = {
    "accounts.prune_logins": 3600,
    "jobs.recover": 2,
    "jobs.prune": 3600,
    "observability.deliver_alerts": 5,
    "handbook.advance_run": 2,
    "handbook.check_alerts": 15,
    "handbook.start_scheduled_runs": 15,
    "handbook.count_usage": 15,
    "handbook.measure_downstream_lag": 30,
    "sources.refresh_statuses": 300,
    "sweeps.check_schedules": 60,
    "sweeps.prune_transport_log": 600,
    # Checking every minute what is due, instead of once at midnight, also catches up after an outage.
    "snapshots.send_due": 60,
    "snapshots.prune": 3600,
}

# A message that has not started by the next tick expires, so that none accumulate.
CELERY_BEAT_SCHEDULE = {
    task: {"task": task, "schedule": seconds, "options": {"expire_seconds": max(seconds, 5)}}
    for task, seconds in _INTERVAL_SECONDS_BY_TASK.items()
}
