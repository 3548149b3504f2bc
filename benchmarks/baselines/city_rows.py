"""The typed table that the consumer's baselines write, with the indexes that serve the same reads as Refdesk's."""

from typing import Any

TABLE_NAME = "baseline_city"
CREATE_TABLE = f"""
CREATE TABLE {TABLE_NAME} (
    id text COLLATE "C" PRIMARY KEY,
    name text NOT NULL,
    search_name text COLLATE "C" NOT NULL,
    country_id text COLLATE "C" NOT NULL,
    region_id text COLLATE "C",
    latitude float8,
    longitude float8,
    version bigint,
    event_id text
) WITH (fillfactor = 50);  -- So that an unchanged row's update touches no index.
CREATE INDEX ON {TABLE_NAME} (search_name, id);
CREATE INDEX ON {TABLE_NAME} USING gin (search_name gin_trgm_ops);
CREATE INDEX ON {TABLE_NAME} (country_id);
CREATE INDEX ON {TABLE_NAME} (region_id);
"""


def build_city_row(event: dict[str, Any]) -> dict[str, Any]:
    return {
        "id": event["id"],
        "name": event["name"],
        "search_name": event["name"].lower(),
        "country_id": event["country_id"],
        "region_id": event["region"]["id"],
        "latitude": event["latitude"],
        "longitude": event["longitude"],
        "version": event["version"],
        "event_id": event["event_id"],
    }
