"""Settings for snapshots."""

from config.settings.environment import env
from config.settings.kafka import TOPIC_PREFIX

REFDESK_SNAPSHOT_START_DATE = env.str("REFDESK_SNAPSHOT_START_DATE", default="2026-06-01")
REFDESK_SNAPSHOT_TIME_ZONE = env.str("REFDESK_SNAPSHOT_TIME_ZONE", default="UTC")
REFDESK_SNAPSHOT_SEED = env.int("REFDESK_SNAPSHOT_SEED", default=1)
REFDESK_SNAPSHOT_ORDERS_PER_DAY = env.int("REFDESK_SNAPSHOT_ORDERS_PER_DAY", default=250)
REFDESK_SNAPSHOT_FILES_KEPT_DAYS = env.int("REFDESK_SNAPSHOT_FILES_KEPT_DAYS", default=14)
SNAPSHOT_TOPICS = {
    "orders": env.str("REFDESK_SNAPSHOT_ORDERS_TOPIC", default="orders"),
    "handbook": env.str("REFDESK_SNAPSHOT_HANDBOOK_TOPIC", default=f"{TOPIC_PREFIX}.snapshots.v1"),
}
# Kafka treats "." and "_" in topic names as equal. No list's name has a hyphen, so no list's own topic collides.
SNAPSHOT_LIST_TOPIC_PREFIX = env.str("REFDESK_SNAPSHOT_LIST_TOPIC_PREFIX", default=f"{TOPIC_PREFIX}.snapshots-")
