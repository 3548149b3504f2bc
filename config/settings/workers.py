import ssl

from config.settings.base import REDIS_URL

CELERY_BROKER_URL = REDIS_URL
if REDIS_URL.lower().startswith("rediss://"):
    # Without this, kombu accepts any certificate.
    CELERY_BROKER_USE_SSL = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_connect_timeout": 2}
CELERY_TASK_DEFAULT_QUEUE = "tasks"
CELERY_TASK_IGNORE_RESULT = True
CELERY_RESULT_EXPIRES = None  # Otherwise beat schedules a cleanup task for results that are never stored.
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_REDIRECT_STDOUTS = False
CELERY_BEAT_SCHEDULER = "django_celery_beat.schedulers:DatabaseScheduler"

# The Kafka loops that `refdesk worker ROLE` can host, by role.
WORKER_LOOPS = {
    "consumer": "handbook.consumer.loop.run_consumer",
    "publisher": "handbook.publishing.publisher.run_publisher",
}
