"""The home page's panels. `config.dashboard` lists them."""

from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest

from core.alerts import get_open_alerts


@dataclass(frozen=True)
class Panel:
    order: int
    template: str
    # The template reads it as `panel.context`.
    context: dict[str, Any]


def build_alerts_panel(request: HttpRequest) -> Panel:
    return Panel(0, "admin/core/alerts_panel.html", {"alerts": list(get_open_alerts()[:50])})
