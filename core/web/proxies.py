"""The client's IP address behind reverse proxies."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

from django.conf import settings
from django.core import checks
from django.http import HttpRequest


def get_client_ip(request: HttpRequest) -> str | None:
    """Return the nearest address in X-Forwarded-For that is not a trusted proxy, or the peer's if it is not one.

    Each proxy appends its own peer, so only the entries that trusted proxies wrote are read.
    """
    networks = [ip_network(proxy, strict=False) for proxy in settings.TRUSTED_PROXIES]
    # A Unix socket has no peer address.
    client = _parse_address(request.META.get("REMOTE_ADDR") or "127.0.0.1")
    for entry in reversed(request.META.get("HTTP_X_FORWARDED_FOR", "").split(",")):
        if client is None or not any(client in network for network in networks):
            break
        if (forwarded := _parse_address(entry.strip())) is None:
            break
        client = forwarded
    return None if client is None else str(client)


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Also accepts `192.0.2.1:4711` and `[2001:db8::1]:4711`, which some load balancers write."""
    if text.startswith("["):
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def check_trusted_proxies(**_: Any) -> list[checks.CheckMessage]:
    try:
        networks = [ip_network(proxy, strict=False) for proxy in settings.TRUSTED_PROXIES]
    except ValueError as error:
        return [checks.Error(f"REFDESK_TRUSTED_PROXIES: {error}.", id="core.E003")]
    if settings.REFDESK_URL.startswith("https://") and not networks:
        message = "REFDESK_URL begins with https://, which implies a proxy, but REFDESK_TRUSTED_PROXIES is not set."
        hint = "Set it to the proxy's address. Until then, anyone's failed logins lock a username out for everyone."
        return [checks.Warning(message, hint=hint, id="core.W001")]
    return []
