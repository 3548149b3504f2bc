"""dlt's REST source into PostgreSQL. Prints the seconds that it took, without its start-up."""

import os
import sys
import time

import dlt
from dlt.sources.rest_api import rest_api_source

base_url, api_key, page_size, pipelines_directory = sys.argv[1:]
# As dlt's performance guide advises: no compression, parallel steps, and CSV files for COPY.
os.environ.update(
    RUNTIME__DLTHUB_TELEMETRY="false",
    DATA_WRITER__DISABLE_COMPRESSION="true",
    DATA_WRITER__FILE_MAX_ITEMS="50000",
    NORMALIZE__WORKERS=str(os.cpu_count()),
)
paginator = {"type": "page_number", "base_page": 1, "total_path": None}
source = rest_api_source(
    {
        "client": {"base_url": base_url, "headers": {"X-Api-Key": api_key}, "paginator": paginator},
        "resources": [
            {
                "name": "offers",
                "primary_key": "id",
                "write_disposition": {"disposition": "merge", "strategy": "upsert"},
                # One row for each SKU, as ours is, with no second table for the stock.
                "columns": {"stock": {"data_type": "json"}},
                "endpoint": {"path": "/v1/offers", "params": {"limit": int(page_size)}, "data_selector": "items"},
            }
        ],
    }
)
if __name__ == "__main__":
    destination = dlt.destinations.postgres(os.environ["DATABASE_URL"].replace("postgres:", "postgresql:"))
    pipeline = dlt.pipeline("peer", destination=destination, dataset_name="peer", pipelines_dir=pipelines_directory)
    started = time.perf_counter()
    pipeline.run(source, loader_file_format="csv")
    print(time.perf_counter() - started)
