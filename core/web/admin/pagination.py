from functools import cached_property
from typing import Any

import orjson
from django.core.paginator import Paginator
from django.db.models import Aggregate, Count, QuerySet
from django.http import HttpRequest
from unfold.views import ChangeList

MAX_EXACT_COUNT = 20_000
MAX_REMEMBERED_KEY_COUNT = 500
# Keeps LIMIT within PostgreSQL's bigint.
MAX_PAGE_NUMBER = 10**12


class Estimate(int):
    def __str__(self) -> str:
        return f"about {round(self, -3):,}"


class FirstValues(Aggregate):
    template = f"(array_agg(%(expressions)s))[:{MAX_REMEMBERED_KEY_COUNT}]"

    def get_db_converters(self, connection: Any) -> list[Any]:
        return []  # Those of the field take one value, not an array.


class LargeTablePaginator(Paginator):  # type: ignore[type-arg]
    """Counts at most MAX_EXACT_COUNT rows past the requested page, and uses the planner's estimate if there are more.

    So the first pages cost the same at any table size, and the count is exact wherever the end is near.
    """

    object_list: QuerySet[Any]
    requested_page = 1

    @cached_property
    def count(self) -> int:
        rows = self.object_list.order_by().values("pk")
        limit = (min(max(self.requested_page, 1), MAX_PAGE_NUMBER) - 1) * self.per_page + MAX_EXACT_COUNT
        found = rows[: limit + 1].aggregate(count=Count("pk"), keys=FirstValues("pk"))
        counted: int = found["count"]
        if counted <= min(limit, MAX_REMEMBERED_KEY_COUNT):
            # Few matches may have taken a scan of the whole table, which the page need not repeat.
            self.object_list = self.object_list.filter(pk__in=found["keys"] or [])
        if counted <= limit:
            return counted
        plan = orjson.loads(rows.explain(format="json"))
        return Estimate(max(counted, plan[0]["Plan"]["Plan Rows"]))

    def validate_number(self, number: Any) -> int:
        """A link that was built from an estimate can point past the end. It leads to the last page."""
        return super().validate_number(min(number, self.num_pages) if isinstance(number, int) else number)


class LargeTableChangeList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        # The paginator shows the last page in place of one that only the estimated count promised.
        self.page_num: int = min(self.page_num, self.paginator.num_pages)
        if not self.multi_page:
            # Django bypasses the paginator for a single page, and would search again.
            self.result_list = self.paginator.object_list
