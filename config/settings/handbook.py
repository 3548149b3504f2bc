from config.settings.environment import env, get_prefixed_variables

HANDBOOK_MAPPING = env.str("REFDESK_HANDBOOK_MAPPING", default="")
PUBLIC_LOOKUP = env.bool("REFDESK_PUBLIC_LOOKUP", default=False)
# `REFDESK_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO` becomes the client's `basic.auth.user.info`.
SCHEMA_REGISTRY = {
    name.lower().replace("_", "."): value
    for name, value in get_prefixed_variables("REFDESK_SCHEMA_REGISTRY_").items()
    if value
}

# Pulled lists make their requests through the sweeps' connectors, which `handbook` may not import.
HANDBOOK_FEED_READER = "ingestion.sweeps.services.raw_feeds.iter_feed_rows"
HANDBOOK_FILE_DOWNLOADER = "ingestion.sweeps.services.raw_feeds.download_file"
