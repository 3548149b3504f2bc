from datetime import datetime
from typing import Any

from django.db.models import F
from django.http import HttpRequest
from ninja import Query, Router, Schema

from core.web.api.errors import with_error_responses
from core.web.api.pagination import Page, PageQuery, paginate
from sources.models import Source
from sources.states import RegistryStatus

router = Router(tags=["sources"])


class SourceOut(Schema):
    name: str
    platform: str
    registry_status: RegistryStatus | None
    registry_status_changed_at: datetime | None
    seeded_at: datetime | None
    disabled_at: datetime | None
    broken_since: datetime | None


@router.get("/sources", response=with_error_responses(Page[SourceOut]))
def list_sources(request: HttpRequest, page: Query[PageQuery]) -> dict[str, Any]:
    """Every source, with its registry status."""
    return paginate(Source.objects.annotate(broken_since=F("health__broken_since")), page, by=("name",))
