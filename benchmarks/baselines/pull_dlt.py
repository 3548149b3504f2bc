"""dlt's `sql_database` with merge: the Arrow backend, CSV through COPY, and an upsert.

Takes DIRECTORY, and the source's URI on standard input.
"""

import os
import sys
import time

os.environ.update(
    RUNTIME__DLTHUB_TELEMETRY="false", RUNTIME__LOG_LEVEL="ERROR", DATA_WRITER__DISABLE_COMPRESSION="true"
)

import dlt
from dlt.sources.sql_database import sql_database

uri = sys.stdin.read().replace("postgresql://", "postgresql+psycopg://")
started = time.perf_counter()
destination = dlt.destinations.postgres(os.environ["DATABASE_URL"])
dlt.pipeline("parts", pipelines_dir=sys.argv[1], destination=destination, dataset_name="peer").run(
    sql_database(uri, table_names=["parts"], backend="pyarrow", chunk_size=100_000),
    write_disposition={"disposition": "merge", "strategy": "upsert"},
    loader_file_format="csv",
)
print(time.perf_counter() - started)
