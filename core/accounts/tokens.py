"""API tokens. Only a digest is stored; a token is random enough that it needs no slow hash."""

import hashlib
import secrets

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import DEFAULT_DB_ALIAS, transaction
from django.db.models.functions import Now

from core import audit
from core.accounts.roles import SYSTEM_USERNAME, Permission, require_permission
from core.db.sql import load_statement, open_raw_cursor
from core.errors import Refused
from core.models import ApiToken


@transaction.atomic
def create_token(*, user: User, acting_user: User, name: str = "", idempotency_key: str | None = None) -> str:
    """Return the token itself, which cannot be read again. Raises Refused if `idempotency_key` was used before."""
    if user.username == SYSTEM_USERNAME:
        raise Refused("The user `system` cannot hold a token. Name a person or a service account.")
    # A token acts as its owner, so an administrator must not be able to create one in another's name.
    if user != acting_user and not acting_user.is_superuser and acting_user.username != SYSTEM_USERNAME:
        raise PermissionDenied("Only a superuser can create a token for someone else.")
    secret = f"rd_{secrets.token_urlsafe(32)}"
    fields = {"name": name, "prefix": secret[:9], "digest": _hash_token(secret)}
    if not idempotency_key:
        token = ApiToken.objects.create(user=user, **fields)
    else:
        token, is_created = ApiToken.objects.get_or_create(user=user, idempotency_key=idempotency_key, defaults=fields)
        if not is_created:
            raise Refused(
                f"This form already created the token {token}, which cannot be shown again. "
                "If you did not copy it, revoke it and create another."
            )
    audit.record_event("token.created", actor=acting_user, target=token, owner=user.username, name=name)
    return secret


@transaction.atomic
def revoke_token(*, token: ApiToken, acting_user: User) -> bool:
    """Return False if the token was already revoked."""
    if token.user_id != acting_user.pk:
        require_permission(acting_user, Permission.ADMINISTER)
    if not ApiToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=Now()):
        return False
    audit.record_event("token.revoked", actor=acting_user, target=token, owner=token.user.username, name=token.name)
    return True


def get_token_owner(secret: str) -> User | None:
    """Every API request begins here, so one prepared statement fetches the user and the permissions together."""
    with open_raw_cursor() as cursor:
        row = cursor.execute(
            load_statement("core.accounts", "token_owner"), {"digest": _hash_token(secret)}, prepare=True
        ).fetchone()
    if row is None:
        return None
    user = User.from_db(DEFAULT_DB_ALIAS, ["id", "is_superuser", "username", "is_staff", "is_active"], row[1:])
    user.token_permissions = row[0]  # type: ignore[attr-defined]  # Read by TokenPermissionBackend.
    return user


def _hash_token(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
