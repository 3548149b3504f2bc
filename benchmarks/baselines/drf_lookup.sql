-- The viewset's own table: Refdesk's cities in typed columns, with the indexes that serve the same reads.
CREATE TABLE drf_city AS
SELECT entry.external_id, entry.search_name, entry.replica_version, entry.is_archived, city.*
FROM handbook_entry AS entry,
    json_to_record(entry.state::json) AS city (
        name text, country_id text, region_id text, latitude float8, longitude float8, timezone text, population bigint
    )
WHERE entry.type = 'city';

ALTER TABLE drf_city ADD PRIMARY KEY (external_id);
CREATE INDEX ON drf_city (search_name, external_id);
CREATE INDEX ON drf_city USING gin (search_name gin_trgm_ops);
CREATE INDEX ON drf_city (country_id);
CREATE INDEX ON drf_city (region_id);
ANALYZE drf_city;
