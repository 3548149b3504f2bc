"""The names of the platforms that have a connector, registered by the app that collects from them."""

from collections.abc import Iterable

supported_names: set[str] = set()


def register_platforms(names: Iterable[str]) -> None:
    supported_names.update(names)
