"""Starting a file load. The work itself is in `files.loading`, which only workers and previews import."""

from django.contrib.auth.models import User
from django.db import transaction

from core.accounts.roles import require_permission
from core.errors import Refused
from core.jobs.lifecycle import submit
from core.jobs.models import Job, Upload
from core.jobs.uploads.mappings import apply_saved_mapping, save_mapping
from core.tables.options import ReadOptions
from handbook import kinds
from handbook.definitions.catalog import get_catalog
from handbook.definitions.schema import ListSchema
from handbook.models import Entry
from handbook.resync.lifecycle import get_run


@transaction.atomic
def start_load(
    *,
    list_name: str,
    upload: Upload,
    options: ReadOptions,
    acting_user: User,
    run_id: int | None = None,
    dry_run: bool = False,
    mapping: str | None = None,
    save_mapping_as: str | None = None,
    idempotency_key: str = "",
) -> Job:
    """With `run_id`, the file is the source's re-emission: only then does it mark entries received and restore them.

    `options` overrides the saved mapping named `mapping`.
    """
    require_permission(acting_user, kinds.LOAD.permission)
    schema = get_catalog().get_list(list_name)
    if run_id is not None:
        check_run_accepts_rows(run_id, schema)
    scope = get_mapping_scope(list_name)
    options = apply_saved_mapping(scope, mapping, options)
    if save_mapping_as:
        save_mapping(scope=scope, name=save_mapping_as, options=options, acting_user=acting_user)
    return submit(
        kind=kinds.LOAD,
        acting_user=acting_user,
        title=f"{'Dry run of' if dry_run else 'Load'} {upload.name} into the {list_name} list",
        params={"entry_type": list_name, "options": options.get_specified(), "run_id": run_id, "dry_run": dry_run},
        upload=upload,
        lane=scope,
        idempotency_key=idempotency_key,
    )


def get_mapping_scope(list_name: str) -> str:
    """The scope of the list's saved mappings, and the lane of its loads."""
    return f"handbook/{list_name}"


def has_entries(list_name: str) -> bool:
    return Entry.objects.filter(type=list_name).exists()


def check_run_accepts_rows(run_id: int, schema: ListSchema) -> None:
    run = get_run(run_id)
    if not run.window_is_open:
        raise Refused(f"The window of run {run.pk} has closed, so it takes no more rows.", code="window_closed")
    if {schema.name, *(embedding.list_name for embedding in schema.embeddings)}.isdisjoint(run.types):
        raise Refused(f"Run {run.pk} covers {', '.join(run.types)}, and not {schema.name}.")
