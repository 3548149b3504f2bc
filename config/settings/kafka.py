from config.settings.environment import env, get_prefixed_variables


def _get_librdkafka_settings(prefix: str) -> dict[str, str]:
    """`<prefix>SASL_MECHANISM=PLAIN` becomes `sasl.mechanism=PLAIN`."""
    return {name.lower().replace("_", "."): value for name, value in get_prefixed_variables(prefix).items()}


KAFKA = {
    "bootstrap.servers": env.str("KAFKA_BOOTSTRAP_SERVERS", default=""),
    **_get_librdkafka_settings("REFDESK_KAFKA_"),
}
SOURCE_KAFKA = _get_librdkafka_settings("REFDESK_SOURCE_KAFKA_")

TOPIC_PREFIX = env.str("REFDESK_TOPIC_PREFIX", default="pin.handbook")
TOPIC_PARTITIONS = env.int("REFDESK_TOPIC_PARTITIONS", default=3)
# -1 takes the broker's default.
TOPIC_REPLICATION_FACTOR = env.int("REFDESK_TOPIC_REPLICATION_FACTOR", default=-1)
