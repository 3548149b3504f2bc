from django.db.models import TextChoices

from core.jobs.registry import Kind, register, register_steps

register_steps(
    "sweeps",
    run="ingestion.sweeps.jobs.run_sweep",
)

SWEEP = register(Kind(name="sweep", label="Sweep", step="sweeps:run", atomic=False))


class SweepKind(TextChoices):
    CATALOG = "catalog", "Catalog: list the SKUs"
    COMMERCE = "commerce", "Commerce: prices and stock"
    DETAILS = "details", "Details, by SKU"
    WARM = "warm", "Warm the stock: ask with every system key"
