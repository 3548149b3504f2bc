import sys

import structlog

from config.settings.environment import env

_shared_processors: list[structlog.typing.Processor] = [
    structlog.contextvars.merge_contextvars,
    structlog.stdlib.add_log_level,
    structlog.stdlib.add_logger_name,
    structlog.processors.TimeStamper(fmt="iso"),
    # Plain tracebacks: the richer renderers print local variables, which may hold secrets.
    structlog.processors.format_exc_info,
]
_renderers = {
    "json": structlog.processors.JSONRenderer(),
    "console": structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback, repr_native_str=True
    ),
}
_format = env.str("REFDESK_LOG_FORMAT", default="console" if sys.stderr.isatty() else "json")

structlog.configure(
    processors=[
        structlog.stdlib.filter_by_level,
        *_shared_processors,
        structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
    ],
    logger_factory=structlog.stdlib.LoggerFactory(),
    cache_logger_on_first_use=True,
)

DJANGO_STRUCTLOG_CELERY_ENABLED = True
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "structured": {
            "()": structlog.stdlib.ProcessorFormatter,
            "foreign_pre_chain": _shared_processors,
            "processors": [structlog.stdlib.ProcessorFormatter.remove_processors_meta, _renderers[_format]],
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "structured"}},
    "root": {"handlers": ["stderr"], "level": env.str("REFDESK_LOG_LEVEL", default="INFO").upper()},
    "loggers": {
        "django": {"handlers": [], "propagate": True},
        # `core.web.middleware.log_requests` already logs each rejected request, without a traceback.
        "django.request": {"level": "ERROR"},
        # httpx logs each URL, and a supplier's key may be part of one.
        "httpx": {"level": "ERROR"},
        "httpcore": {"level": "ERROR"},
        # These log every task and every periodic tick.
        **{name: {"level": "WARNING"} for name in ("celery", "django_celery_beat", "django_structlog", "kombu")},
    },
}
