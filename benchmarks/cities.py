"""A replica of any size, made from the real city list."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import orjson
from django.db import connection

from handbook.consumer.decoding import get_decoder
from handbook.replica.writer import BATCH_SIZE, open_writer
from sandbox.upstream.lists import load_lists

Row = dict[str, Any]


class CityReplicaBuilder:
    """Each further copy of the list has other ids and names, in the same countries and regions."""

    def __init__(self, scale: float) -> None:
        lists = load_lists()
        self.real = list(lists["city"].values())[:: round(1 / scale)]
        self._copies = 0
        apply_rows("country", lists["country"].values())

    def generate_copy(self, number: int) -> Iterator[Row]:
        renamed = ({**city, "id": f"{city['id']}.{number}", "name": f"{city['name']} {number}"} for city in self.real)
        return renamed if number else iter(self.real)

    def grow_to(self, copies: int) -> None:
        for number in range(self._copies, copies):
            apply_rows("city", self.generate_copy(number))
        self._copies = copies
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")  # Or autovacuum would do it during the timings.


def apply_rows(list_name: str, rows: Iterable[Row]) -> None:
    """Merge `rows` as if they were the messages of the list's topic."""
    for batch in batched(rows, BATCH_SIZE, strict=False):
        with open_writer([list_name]) as writer:
            decode_message = get_decoder(writer.catalog, list_name).decode_message
            writer.apply_messages([decode_message(None, orjson.dumps(row)) for row in batch])
