"""Settings for jobs."""

from config.settings.environment import env

REFDESK_JOB_QUEUE_CAPACITY = env.int("REFDESK_JOB_QUEUE_CAPACITY", default=100)
REFDESK_JOB_LEASE_SECONDS = env.float("REFDESK_JOB_LEASE_SECONDS", default=30)
REFDESK_JOB_MAX_ATTEMPTS = env.int("REFDESK_JOB_MAX_ATTEMPTS", default=4)
REFDESK_JOB_RETRY_SECONDS = env.float("REFDESK_JOB_RETRY_SECONDS", default=5)
REFDESK_JOB_FILES_KEPT_DAYS = env.int("REFDESK_JOB_FILES_KEPT_DAYS", default=30)
REFDESK_UPLOAD_LIMIT_MB = env.int("REFDESK_UPLOAD_LIMIT_MB", default=2000)

# A busy worker would otherwise sit on a message that an idle one could take, and a dead one would take it along.
CELERY_WORKER_DISABLE_PREFETCH = True
