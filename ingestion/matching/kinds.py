from core.jobs.registry import register_steps
from ingestion.entities.kinds import register_recomputation

register_steps(
    "matching",
    plan_index="ingestion.matching.jobs.indexing.plan_index",
    plan_run="ingestion.matching.jobs.scoring.plan_run",
    plan_reclassification="ingestion.matching.jobs.classification.plan_reclassification",
    start_index="ingestion.matching.jobs.indexing.start_index",
    start_run="ingestion.matching.jobs.scoring.start_run",
    start_scoring="ingestion.matching.jobs.scoring.start_scoring",
    compare_pairs="ingestion.matching.jobs.scoring.compare_pairs",
    score_pairs="ingestion.matching.jobs.scoring.score_pairs",
    classify="ingestion.matching.jobs.classification.classify",
    read_key_range="ingestion.matching.jobs.indexing.skip_retired_step",
    assemble_index="ingestion.matching.jobs.indexing.skip_retired_step",
)

INDEX = register_recomputation("match_index", "Index for matching", "matching:plan_index")
RUN = register_recomputation("match_run", "Match", "matching:plan_run")
RECLASSIFY = register_recomputation("match_reclassify", "Reclassify matches", "matching:plan_reclassification")
