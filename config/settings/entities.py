"""Settings for entities."""

from config.settings.environment import env

REFDESK_CHUNK_ROWS = env.int("REFDESK_CHUNK_ROWS", default=20_000)
