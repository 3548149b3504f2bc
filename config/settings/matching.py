"""Settings for matching."""

from config.settings.environment import env

REFDESK_MATCH_CHUNK_PAIRS = env.int("REFDESK_MATCH_CHUNK_PAIRS", default=2_000_000)
