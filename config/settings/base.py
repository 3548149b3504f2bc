from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from config.settings.environment import REFDESK_HOME, env, get_list_variable

BASE_DIR = Path(__file__).resolve().parents[2]
# Not in INSTALLED_APPS, or every command would import it and pydantic. Its API docs page needs these files.
_ninja_directory = Path(find_spec("ninja").origin).parent  # type: ignore[arg-type, union-attr]

DEBUG = env.bool("REFDESK_DEBUG", default=False)
# Empty until `up` generates one or the deployment sets it. Nothing serves without it: see `core.checks`.
SECRET_KEY = env.ENVIRON.get("REFDESK_SECRET_KEY", "")
REFDESK_URL = env.str("REFDESK_URL", default="http://127.0.0.1:8000").rstrip("/")
_site = urlsplit(REFDESK_URL)
ALLOWED_HOSTS = [_site.hostname, "localhost", "127.0.0.1", *get_list_variable("REFDESK_ALLOWED_HOSTS")]
CSRF_TRUSTED_ORIGINS = [f"{_site.scheme}://{_site.netloc}"]
CSRF_FAILURE_VIEW = "core.web.error_views.handle_csrf_failure"
TRUSTED_PROXIES = get_list_variable("REFDESK_TRUSTED_PROXIES")

if _site.scheme == "https":
    # Refdesk speaks plain HTTP, so an https URL implies a reverse proxy.
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = [r"^(healthz|readyz|metrics)$"]
    SECURE_HSTS_SECONDS = int(timedelta(days=365).total_seconds())
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    # Before django.contrib.auth, two of whose commands it overrides.
    "core",
    "unfold.apps.BasicAppConfig",
    "unfold.contrib.filters",
    "core.web.admin.apps.RefdeskAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "django_celery_beat",
    "django_structlog",
    "waffle",
    "core.jobs",
    "core.observability",
    "handbook",
    "sources",
    "ingestion.entities",
    "ingestion.matching",
    "ingestion.sweeps",
    "snapshots",
    "sandbox",
]

MIDDLEWARE = [
    "core.observability.middleware.route_monitoring_requests",
    "core.observability.middleware.count_requests",
    "django.middleware.security.SecurityMiddleware",
    "core.web.middleware.log_requests",
    "core.web.middleware.reject_nul_in_url",
    "django.middleware.common.CommonMiddleware",
    "core.web.middleware.route_api_requests",
    # The rest is for browsers.
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

ROOT_URLCONF = "config.urls"
WSGI_APPLICATION = "config.wsgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates", _ninja_directory / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASE_URL = env.str("DATABASE_URL", default="")
# Without a URL, fail with a message that says so, rather than reach whichever server runs on this machine.
_database = env.db_url_config(DATABASE_URL or "postgres:////DATABASE_URL-is-not-set/refdesk")
DATABASES = {
    "default": {
        **_database,
        "ENGINE": "config.database",
        "CONN_MAX_AGE": 600,
        "CONN_HEALTH_CHECKS": True,
        # A paused process would hold its transaction's locks indefinitely. JIT only slows our short statements.
        "SESSION_PARAMETERS": {"idle_in_transaction_session_timeout": "120s", "jit": "off"},
        "OPTIONS": {
            "connect_timeout": 5,
            # Never reached, so only statements with `prepare=True` are prepared. Django's default forbids them all.
            "prepare_threshold": 2**62,
            **_database.get("OPTIONS", {}),
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

REDIS_URL = env.str("REDIS_URL", default="")
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": REDIS_URL,
        "OPTIONS": {"socket_connect_timeout": 2, "socket_timeout": 5},
    },
    "disabled": {"BACKEND": "django.core.cache.backends.dummy.DummyCache"},
}
# Flags are read from PostgreSQL, so pages work while Redis is down and no process sees a stale value.
WAFFLE_CACHE_NAME = "disabled"
WAFFLE_ENABLE_ADMIN_PAGES = False

TIME_ZONE = "UTC"

STATIC_URL = "static/"
STATICFILES_DIRS = [_ninja_directory / "static"]
# Serve from the installed packages, so that no deployment needs a `collectstatic` step.
WHITENOISE_USE_FINDERS = True
MEDIA_ROOT = REFDESK_HOME / "files"
STORAGES = {
    "default": env.json("REFDESK_STORAGE", default={"BACKEND": "django.core.files.storage.FileSystemStorage"}),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
# django-storages keeps this much of an S3 object in memory, and the rest in a temporary file. Its default is no limit.
AWS_S3_MAX_MEMORY_SIZE = 8 * 1024 * 1024
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700
