"""Rename `Matcher.caveat`, delete the indexes, and convert the stored scores to their current field names.

The next run rebuilds an index. Scores are kept, so that decisions and thresholds apply before that run.
"""

import io
from typing import Any

from django.db import migrations, models


def convert_artifacts(apps: Any, schema_editor: Any) -> None:
    # Imported here, so that loading the migrations does not import NumPy.
    import numpy as np

    artifacts = apps.get_model("matching", "Artifact").objects
    artifacts.exclude(name="scores").delete()
    matchers = apps.get_model("matching", "Matcher").objects
    matchers.update(indexed_revision=None)
    # No type has this revision, so the type is shown as needing a run. The scores are those of an older model.
    matchers.filter(scored_revision__isnull=False).update(scored_revision=-1)
    for artifact_id in artifacts.values_list("pk", flat=True):
        artifact = artifacts.get(pk=artifact_id)
        arrays, file = dict(np.load(io.BytesIO(artifact.data))), io.BytesIO()
        arrays["field_types"] = arrays.pop("field_styles")
        del arrays["prior"]
        np.savez(file, **arrays)
        artifacts.filter(pk=artifact_id).update(data=file.getvalue())


class Migration(migrations.Migration):
    dependencies = [("matching", "0001_initial")]
    operations = [
        migrations.RenameField("matcher", "caveat", "warning"),
        migrations.AlterField(
            "matcher", "warning", models.TextField(blank=True, help_text="Why the last run had too little to train on.")
        ),
        migrations.RunPython(convert_artifacts),
    ]
