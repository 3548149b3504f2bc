"""The jobs that run beside the resyncs. Each function starts one and returns when it has ended."""

import random
import time
from decimal import Decimal
from typing import Any

from sandbox.drills.client import Client
from sandbox.drills.cluster import Cluster
from sandbox.drills.operation_log import Load, OperationLog, Sweep
from sandbox.suppliers import Acme

LOAD_ROWS, BAD_ROWS = 10_000, 25
SNAPSHOT_DAYS = 6
# Slow enough that a sweep commits several times.
SUPPLIER_DELAY_SECONDS = 0.4


def create_slow_supplier() -> Acme:
    supplier = Acme(products=600, keys=1)
    supplier.intercept = lambda request: time.sleep(SUPPLIER_DELAY_SECONDS)
    return supplier


def run_load(client: Client, log: OperationLog, rng: random.Random) -> None:
    source = f"load-{len(log.loads) + 1}"
    rows = range(2, LOAD_ROWS + 2)  # The header is row 1.
    bad_rows = sorted(rng.sample(rows, BAD_ROWS))
    records = {f"K{row}": {"title": f"Item {row}", "weight": str(rng.randrange(1, 999))} for row in rows}
    for row in bad_rows:
        records[f"K{row}"]["weight"] = "heavy"
    file = "key,title,weight\n" + "".join(f"{key},{row['title']},{row['weight']}\n" for key, row in records.items())
    log.loads.append(Load(source, {key: row for key, row in records.items() if row["weight"] != "heavy"}, bad_rows))
    job = client.post(
        "jobs",
        data={"kind": "entity_ingest", "type": "product", "source": source},
        files={"file": ("products.csv", file.encode())},
        headers={"Idempotency-Key": source},
    )
    wait_for_job(client, job)


def run_sweep(client: Client, log: OperationLog, supplier: Acme) -> None:
    account = supplier.accounts[0]
    account.discount_percent = len(log.sweeps) % 90  # So that a page which the sweep skips is out of date.
    job = client.post(f"sources/{supplier.name}/sweeps", tolerated_codes=["sweep_running"])
    wait_for_job(client, job or client.list_items("jobs", kind="sweep")[0])
    supplied = {
        sku: (supplier.get_price(item, account), supplier.get_stock(item, account))
        for sku, item in supplier.item_by_sku.items()
    }
    offers = client.list_items("offers", source=supplier.name)
    offered = {offer["sku"]: (Decimal(offer["price"] or "NaN"), offer["stock"]) for offer in offers}
    log.sweeps.append(Sweep(supplied, offered))


def run_snapshot_job(client: Client, log: OperationLog, cluster: Cluster) -> None:
    first = len(log.snapshots)
    days = list(range(first, first + SNAPSHOT_DAYS))

    def submit_job() -> Any:
        # The command itself may lose PostgreSQL, before or after it has queued the job.
        command = cluster.start_command("snapshot", "snapshot", "--day", str(first + 1), "--days", str(SNAPSHOT_DAYS))
        try:
            client.wait_until(f"`refdesk snapshot` to send days {days}", lambda: not command.running)
        finally:
            command.reap(timeout=0)
        return next((job for job in client.list_items("jobs") if job["params"].get("days") == days), None)

    log.snapshots |= dict.fromkeys(days, b"")
    wait_for_job(client, client.wait_until(f"a job for the snapshots of days {days}", submit_job))


def generate_reference_snapshots(log: OperationLog, cluster: Cluster) -> None:
    """The same days again, into a directory, with no service or fault involved."""
    if not log.snapshots:
        return
    directory = cluster.home / "reference"
    cluster.run_module("config", "snapshot", "--day", "1", "--days", str(len(log.snapshots)), "--out", str(directory))
    log.snapshots = {day: file.read_bytes() for day, file in enumerate(sorted(directory.glob("*.jsonl")))}


def wait_for_job(client: Client, job: dict[str, Any]) -> dict[str, Any]:
    """Return the job as it ended."""

    def fetch_finished_job() -> dict[str, Any] | None:
        current: dict[str, Any] = client.get(f"jobs/{job['id']}")
        return current if current["finished_at"] else None

    return client.wait_until(f"the end of job {job['id']} ({job['title']})", fetch_finished_job)
