"""A list's secret: a SQL source's connection URI, or a file's token."""

from urllib.parse import quote, urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict

from core import encryption
from core.errors import InvalidInput, Refused
from handbook.definitions.format import FileSource, ListDefinition, Source, SqlSource
from handbook.models import SourceState

MAX_SECRET_LENGTH = 4_000


def get_secret_scope(source: Source | None) -> str:
    """A secret is used only while this stays the same, so editing a definition cannot send it elsewhere."""
    if isinstance(source, FileSource):
        url = urlsplit(source.url)
        return f"{url.scheme}://{url.netloc}".lower()
    return "sql" if isinstance(source, SqlSource) else ""


def validate_secret(source: Source | None, secret: str) -> None:
    """Raises InvalidInput, which never quotes `secret`."""
    if not get_secret_scope(source):
        raise InvalidInput("Only a list whose source is of type file or sql has a secret.")
    if len(secret) > MAX_SECRET_LENGTH or not secret.isprintable():
        raise InvalidInput(f"The secret must be one line of at most {MAX_SECRET_LENGTH:,} characters.")
    if isinstance(source, FileSource):
        if not secret.isascii():
            raise InvalidInput("The secret of a file must be ASCII.")
        return
    try:
        parameters = conninfo_to_dict(secret)
    except psycopg.Error, UnicodeError:
        parameters = {}
    # An unencoded `@` or `/` moves a part of the password into the host, port or database, which errors quote.
    address = "".join(str(parameters.get(name, "")) for name in ("host", "port", "dbname"))
    if not (parameters.get("host") and parameters.get("user")) or "@" in address:
        raise InvalidInput(
            "The secret must be a connection URI with a user and a host, such as "
            "postgresql://reader:password@db.example.com/geo. Percent-encode any @, / or % in the password."
        )


def load_secret(definition: ListDefinition) -> str:
    """Return "" if the list has none. Raises Refused if it cannot be used."""
    state = SourceState.objects.filter(type=definition.name).exclude(encrypted_secret="").first()
    if state is None or not (scope := get_secret_scope(definition.source)):
        return ""
    if state.secret_scope != scope:
        raise Refused(f"The secret of {definition.name} was entered for another address. Enter it again, or remove it.")
    return decrypt_secret(state)


def decrypt_secret(state: SourceState) -> str:
    if (secret := encryption.decrypt(state.encrypted_secret)) is None:
        raise Refused(
            f"The secret of the list {state.type} cannot be decrypted. "
            "Put the encryption key that made it back in REFDESK_ENCRYPTION_KEYS, or enter the secret again."
        )
    return secret


def redact_secret(text: str, secret: str) -> str:
    for form in (secret, quote(secret, safe="")) if secret else ():
        text = text.replace(form, "[secret]")
    return text
