"""Minimum roles and sample rows for snapshots."""

import hashlib
from datetime import timedelta

from django.core.files.base import ContentFile

from snapshots.config import Dataset, SnapshotConfig
from snapshots.models import Delivery, Inventory, Outcome, Snapshot
from tests.access.roles import OPERATOR, VIEWER, expect_access

ADMIN_MODELS = {
    "snapshots.delivery": expect_access(
        pages={"download": VIEWER, "run": OPERATOR, "verify": OPERATOR}, actions={"verify_selected": OPERATOR}
    ),
}

API_ROUTES = {}


def create_sample_rows(rows):
    config = SnapshotConfig.from_settings(Dataset.ORDERS)
    inventory = Inventory.objects.create(dataset=Dataset.ORDERS, settings=config.to_json())
    content = b"{}\n"
    snapshot = Snapshot.objects.create(
        inventory=inventory,
        day=1,
        date="2026-06-02",
        sha256=hashlib.sha256(content).hexdigest(),
        file=ContentFile(content, "day"),
    )
    Delivery.objects.create(
        snapshot=snapshot, job_id=rows.job, scheduled=False, outcome=Outcome.SENT, rows=1, size=3, duration=timedelta(0)
    )
