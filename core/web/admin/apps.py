from typing import Any

from django.contrib import admin
from django.contrib.admin.apps import SimpleAdminConfig
from django.contrib.admin.checks import check_admin_app, check_dependencies
from django.core import checks


class RefdeskAdminConfig(SimpleAdminConfig):
    """Leaves the import of `admin` modules to `config.urls`, so that commands and workers start without them."""

    default_site = "core.accounts.site.RefdeskAdminSite"

    def ready(self) -> None:
        checks.register(check_dependencies, checks.Tags.admin)
        checks.register(check_model_admins, checks.Tags.admin)


def check_model_admins(app_configs: Any, **_: Any) -> list[checks.CheckMessage]:
    admin.autodiscover()
    return check_admin_app(app_configs)
