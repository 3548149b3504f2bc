"""Replace the Python path that each chunk stores with its step's registered name."""

from typing import Any

from django.db import migrations

STEP_NAMES = {
    "handbook.resync.review.carry_out_in_batches": "handbook:decide",
    "handbook.resync.review.undo_in_batches": "handbook:undo",
    "handbook.deadletters.replay_in_batches": "handbook:replay",
    "handbook.files.rows.load": "handbook:load",
    "ingestion.entities.engine.loading.ingest": "entities:ingest",
    "ingestion.entities.engine.loading.update": "entities:update",
    "ingestion.entities.engine.removal.remove": "entities:remove",
    "ingestion.entities.engine.quality.plan": "entities:plan_quality",
    "ingestion.entities.engine.quality.score": "entities:score_quality",
    "ingestion.entities.engine.labels.plan": "entities:plan_labels",
    "ingestion.entities.engine.labels.relabel": "entities:rebuild_labels",
    "ingestion.entities.engine.assertions.plan_backfill": "entities:plan_assertion_backfill",
    "ingestion.entities.engine.assertions.backfill": "entities:backfill_assertions",
    "ingestion.entities.engine.assertions.plan_resolve": "entities:plan_assertion_resolution",
    "ingestion.entities.engine.assertions.resolve": "entities:resolve_assertions",
    "ingestion.matching.steps.plan_index": "matching:plan_index",
    "ingestion.matching.steps.plan_run": "matching:plan_run",
    "ingestion.matching.steps.plan_reclassification": "matching:plan_reclassification",
    "ingestion.matching.steps.start_index": "matching:start_index",
    "ingestion.matching.steps.start_run": "matching:start_run",
    "ingestion.matching.steps.assemble_index": "matching:assemble_index",
    "ingestion.matching.steps.compare_pairs": "matching:compare_pairs",
    "ingestion.matching.steps.score_pairs": "matching:score_pairs",
    "ingestion.matching.steps.classify": "matching:classify",
    "ingestion.matching.steps.read_span": "matching:read_key_range",
    "ingestion.sweeps.runner.run_sweep": "sweeps:run",
    "snapshots.steps.send": "snapshots:send",
    "snapshots.steps.verify": "snapshots:verify",
}


def rename_steps(apps: Any, schema_editor: Any) -> None:
    chunks = apps.get_model("jobs", "Chunk").objects
    for path, name in STEP_NAMES.items():
        chunks.filter(step=path).update(step=name)


class Migration(migrations.Migration):
    dependencies = [("jobs", "0001_initial")]
    operations = [migrations.RunPython(rename_steps)]
