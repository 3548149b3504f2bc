from celery import shared_task

from core.accounts import services


@shared_task(name="accounts.prune_logins")
def prune_logins() -> None:
    services.prune_logins()
    services.expire_oidc_roles()
