from config.settings.environment import env, get_prefixed_variables

# Fernet keys. The first encrypts, and all of them decrypt.
ENCRYPTION_KEYS = [key.strip() for key in env.ENVIRON.get("REFDESK_ENCRYPTION_KEYS", "").split(",") if key.strip()]

# A platform's name to the class that collects from it.
INGESTION_CONNECTORS = {
    **dict.fromkeys(("http", "etm", "iek", "russvet", "systeme"), "ingestion.sweeps.connectors.http.HttpConnector"),
    **env.dict("INGESTION_CONNECTORS", default={}),
}
# The sources, in capitals, whose catalog all keys may list together.
INGESTION_COMBINED_ENUMERATION = [
    source
    for source in get_prefixed_variables("INGESTION_COMBINED_ENUMERATION_")
    if env.bool(f"INGESTION_COMBINED_ENUMERATION_{source}")
]
INGESTION_TRANSPORT_LOG_DAYS = env.int("INGESTION_TRANSPORT_LOG_DAYS", default=7)
