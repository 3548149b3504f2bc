"""The two pieces of HTML that every app's pages use."""

from django.utils.html import format_html
from django.utils.safestring import SafeString


def render_badge(text: str, variant: str = "", *, status: str = "") -> SafeString:
    """`variant` is success, warning, danger, info, or empty for grey."""
    return format_html('<span class="rd-badge rd-{}" data-status="{}">{}</span>', variant, status, text)


def render_link(url: str, text: object) -> SafeString:
    return format_html('<a class="rd-link" href="{}">{}</a>', url, text)
