"""The results that a collector reports to the registry."""

from dataclasses import dataclass

from sources.states import KeyHealth


@dataclass(frozen=True)
class CollectionResult:
    """How one collection ended."""

    fetched_count: int = 0
    # Empty unless it failed.
    error: str = ""
    # It failed because every usable key was rejected, or robots.txt forbids it.
    access_restricted: bool = False


@dataclass
class KeyUsage:
    """A key's requests since the last report, and its health after the latest one."""

    requests: int = 0
    failures: int = 0
    health: KeyHealth = KeyHealth.HEALTHY
    error: str = ""
