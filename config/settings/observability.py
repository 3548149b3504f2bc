from config.settings.environment import env, get_list_variable

# Functions that yield Prometheus metric families.
METRIC_COLLECTORS = [
    "core.jobs.metrics.collect_metrics",
    "core.observability.metrics.collect_metrics",
    "handbook.metrics.collect_metrics",
    "sources.metrics.collect_metrics",
    "ingestion.sweeps.metrics.collect_metrics",
    "snapshots.metrics.collect_metrics",
]

ALERT_EMAILS = get_list_variable("REFDESK_ALERT_EMAILS")
ALERT_WEBHOOK_URL = env.str("REFDESK_ALERT_WEBHOOK_URL", default="")

EMAIL_URL = env.str("REFDESK_EMAIL_URL", default="")
if EMAIL_URL:
    vars().update(env.email_url_config(EMAIL_URL))
EMAIL_TIMEOUT = 10
DEFAULT_FROM_EMAIL = env.str("REFDESK_EMAIL_FROM", default="refdesk@localhost")

OTLP_ENDPOINT = env.str("OTEL_EXPORTER_OTLP_ENDPOINT", default="")
