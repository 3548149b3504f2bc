from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.checks import Error

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def check_login_settings(**_: Any) -> list[Error]:
    return [Error(problem, id="core.E004") for problem in _find_problems()]


def _find_problems() -> list[str]:
    if not settings.OIDC_ISSUER:
        return [] if settings.PASSWORD_LOGIN else ["REFDESK_PASSWORD_LOGIN=false needs REFDESK_OIDC_ISSUER."]
    problems = [
        f"REFDESK_OIDC_ISSUER needs REFDESK_{name}."
        for name in ("OIDC_CLIENT_ID", "OIDC_CLIENT_SECRET")
        if not getattr(settings, name)
    ]
    issuer = urlsplit(settings.OIDC_ISSUER)
    if issuer.scheme != "https" and not (issuer.scheme == "http" and issuer.hostname in LOOPBACK_HOSTS):
        problems.append(f"REFDESK_OIDC_ISSUER must begin with https://; got {settings.OIDC_ISSUER!r}.")
    if not any([*settings.OIDC_GROUPS_BY_ROLE.values(), settings.OIDC_SUPERUSER_GROUPS]):
        problems.append(
            "REFDESK_OIDC_ISSUER needs the groups of at least one role, such as REFDESK_OIDC_VIEWER_GROUPS."
        )
    return problems
