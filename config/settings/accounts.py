"""Passwords, login throttling and single sign-on."""

from datetime import timedelta

from config.settings.environment import env, get_list_variable

LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"

PASSWORD_LOGIN = env.bool("REFDESK_PASSWORD_LOGIN", default=True)
AUTHENTICATION_BACKENDS = [
    "core.accounts.backends.TokenPermissionBackend",
    "axes.backends.AxesStandaloneBackend",
    # Django ends the sessions of a backend that is not listed.
    *(["django.contrib.auth.backends.ModelBackend"] if PASSWORD_LOGIN else []),
    "core.accounts.backends.OidcBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
# The pair, because an office shares one IP address and anyone can type a username.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_CLIENT_IP_CALLABLE = "core.web.proxies.get_client_ip"
AXES_LOCKOUT_CALLABLE = "core.web.error_views.handle_lockout"
AXES_RESET_ON_SUCCESS = True
AXES_ENABLE_ADMIN = False
AXES_VERBOSE = False

OIDC_ISSUER = env.str("REFDESK_OIDC_ISSUER", default="")
OIDC_CLIENT_ID = env.str("REFDESK_OIDC_CLIENT_ID", default="")
# Not `env.str`, which would read a secret that begins with $ as the name of another variable.
OIDC_CLIENT_SECRET = env.ENVIRON.get("REFDESK_OIDC_CLIENT_SECRET", "")
OIDC_SCOPES = env.str("REFDESK_OIDC_SCOPES", default="openid profile email")
OIDC_GROUPS_CLAIM = env.str("REFDESK_OIDC_GROUPS_CLAIM", default="groups")
# Highest role first.
OIDC_GROUPS_BY_ROLE = {
    role: get_list_variable(f"REFDESK_OIDC_{role.upper()}_GROUPS") for role in ("Administrator", "Operator", "Viewer")
}
OIDC_SUPERUSER_GROUPS = get_list_variable("REFDESK_OIDC_SUPERUSER_GROUPS")
OIDC_SESSION_HOURS = env.int("REFDESK_OIDC_SESSION_HOURS", default=12)
OIDC_ROLE_EXPIRY_DAYS = env.int("REFDESK_OIDC_ROLE_EXPIRY_DAYS", default=30)
