from django.apps import AppConfig
from django.core import checks

from core.accounts.checks import check_login_settings
from core.checks import check_configuration, check_storage
from core.web.proxies import check_trusted_proxies


class CoreConfig(AppConfig):
    name = "core"
    verbose_name = "Refdesk"

    def ready(self) -> None:
        checks.register(check_configuration, "configuration", deploy=True)
        for check in (check_storage, check_login_settings, check_trusted_proxies):
            checks.register(check, "configuration")
