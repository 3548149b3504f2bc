"""dlt at its fastest: Arrow batches, CSV through COPY, no compression, and an upsert. Takes FILE DIRECTORY."""

import os
import sys
import time

os.environ.update(
    RUNTIME__DLTHUB_TELEMETRY="false", RUNTIME__LOG_LEVEL="ERROR", DATA_WRITER__DISABLE_COMPRESSION="true"
)

import dlt
import pyarrow.csv

started = time.perf_counter()
destination = dlt.destinations.postgres(os.environ["DATABASE_URL"])
dlt.pipeline("products", pipelines_dir=sys.argv[2], destination=destination, dataset_name="peer").run(
    iter(pyarrow.csv.open_csv(sys.argv[1], pyarrow.csv.ReadOptions(block_size=16 << 20))),
    table_name="products",
    primary_key="key",
    write_disposition={"disposition": "merge", "strategy": "upsert"},
    loader_file_format="csv",
)
print(time.perf_counter() - started)
