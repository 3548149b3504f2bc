"""Encryption of stored secrets and login sessions."""

from typing import Any

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from django.conf import settings
from django.core.checks import Error
from django.dispatch import Signal

from core.errors import Refused

# Sent in the transaction of `rotate_secrets`. A receiver re-encrypts its app's secrets and returns their count.
secrets_rotating = Signal()


def encrypt(secret: str) -> str:
    return _build_cipher().encrypt(secret.encode()).decode()


def decrypt(token: str) -> str | None:
    """None if no present encryption key made the token."""
    try:
        return _build_cipher().decrypt(token).decode()
    except InvalidToken:
        return None


def check_encryption_keys(**_: Any) -> list[Error]:
    try:
        _build_cipher()
    except Refused as error:
        return [Error(str(error), id="sources.E001")]
    return []


def _build_cipher() -> MultiFernet:
    try:
        return MultiFernet([Fernet(key) for key in settings.ENCRYPTION_KEYS])
    except ValueError:
        raise Refused(
            "REFDESK_ENCRYPTION_KEYS must hold one or more Fernet keys, separated by commas. "
            "Make one with `openssl rand -base64 32`."
        ) from None
