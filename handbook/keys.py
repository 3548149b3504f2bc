"""An entry's key, `<list>:<id>`, and the id that several key fields form."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote


def build_key(list_name: str, external_id: str) -> str:
    return f"{list_name}:{external_id}"


def get_list_name(key: str) -> str:
    return key.partition(":")[0]


def get_external_id(key: str) -> str:
    return key.partition(":")[2]


def get_key_range(list_name: str) -> dict[str, str]:
    """The exclusive bounds of a list's keys in byte order, in which ";" follows ":"."""
    return {"start": f"{list_name}:", "end": f"{list_name};"}


def join_id_parts(parts: Iterable[Any]) -> str:
    return ":".join(str(part).replace("%", "%25").replace(":", "%3A") for part in parts)


def split_id_parts(external_id: str) -> list[str]:
    return [unquote(part) for part in external_id.split(":")]
