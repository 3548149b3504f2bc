# ruff: noqa: F403
"""Settings, one module per area. All of them import with an empty environment."""

from config.settings.accounts import *
from config.settings.admin import *
from config.settings.base import *
from config.settings.entities import *
from config.settings.handbook import *
from config.settings.jobs import *
from config.settings.kafka import *
from config.settings.logs import *
from config.settings.matching import *
from config.settings.observability import *
from config.settings.schedules import *
from config.settings.snapshots import *
from config.settings.sources import *
from config.settings.workers import *
