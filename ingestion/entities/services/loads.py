"""The use cases that change a source's records."""

import re
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction

from core.accounts.roles import require_permission
from core.errors import InvalidInput
from core.jobs.lifecycle import submit
from core.jobs.models import Job, Upload
from core.jobs.uploads.mappings import apply_saved_mapping, save_mapping
from core.jobs.uploads.storage import open_upload
from core.tables.options import ReadOptions
from ingestion.entities.kinds import INGEST, REMOVE, UPDATE
from ingestion.entities.models import DEFAULT_KEY_COLUMN, MAX_SOURCE_LENGTH, RecordSource, get_entity_type

SOURCE_NAME = re.compile(rf"\S(.{{0,{MAX_SOURCE_LENGTH - 2}}}\S)?")


def start_load(
    *,
    entity_type: str,
    source: str,
    upload: Upload,
    acting_user: User,
    key_column: str = "",
    update: bool = False,
    dry_run: bool = False,
    read_options: ReadOptions | None = None,
    mapping: str | None = None,
    save_mapping_as: str | None = None,
    idempotency_key: str = "",
) -> Job:
    """Queue the load of `upload`. Raises `InvalidInput` if it is no table or lacks a required column.

    `key_column` is short for one `read_options.key_columns`. `read_options` overrides the saved mapping `mapping`.
    With `update`, a row whose key the source does not have is rejected.
    """
    from ingestion.entities.engine.files import open_file  # Polars must not load with Django.

    kind = UPDATE if update else INGEST
    require_permission(acting_user, kind.permission)
    if not (SOURCE_NAME.fullmatch(source) and source.isprintable()):
        raise InvalidInput(
            f"A source's name must have 1 to {MAX_SOURCE_LENGTH} characters, and no space at its ends; got {source!r}."
        )
    definition = get_entity_type(entity_type)
    options = (read_options or ReadOptions()).override(ReadOptions(key_columns=[key_column] if key_column else []))
    options = apply_saved_mapping(definition.mapping_scope, mapping, options)
    with open_upload(upload) as file:
        open_file(file, definition, source, options, update=update).table.count_rows()
    verb = "Dry run of" if dry_run else "Update with" if update else "Load"
    with transaction.atomic():
        if save_mapping_as:
            save_mapping(scope=definition.mapping_scope, name=save_mapping_as, options=options, acting_user=acting_user)
        return submit(
            kind=kind,
            params={"entity_type": entity_type, "source": source, "dry_run": dry_run, **encode_read_options(options)},
            title=f"{verb} {upload.name}: {entity_type} from {source}",
            upload=upload,
            lane=_build_lane(entity_type, source),
            idempotency_key=idempotency_key,
            acting_user=acting_user,
        )


def encode_read_options(options: ReadOptions) -> dict[str, Any]:
    """Return `options` as a load's `params`, where a single key column is `key_column`."""
    params: dict[str, Any] = (
        dict.fromkeys(("encoding", "sheet", "decimal_mark", "date_order")) | options.get_specified()
    )
    if len(options.key_columns) > 1:
        return params
    if DEFAULT_KEY_COLUMN in options.columns and not options.key_columns:
        return params
    return {"key_column": params.pop("key_columns", [DEFAULT_KEY_COLUMN])[0], **params}


def decode_read_options(params: Mapping[str, Any]) -> ReadOptions:
    """The inverse of `encode_read_options`. Other keys of `params` are ignored."""
    options = ReadOptions(**{field.name: params[field.name] for field in fields(ReadOptions) if field.name in params})
    key_column = params.get("key_column", DEFAULT_KEY_COLUMN)
    return options if key_column == DEFAULT_KEY_COLUMN else replace(options, key_columns=[key_column])


def start_removal(*, source: RecordSource, acting_user: User, idempotency_key: str = "") -> Job:
    """Queue the removal of one source's records and assertions of one type."""
    return submit(
        kind=REMOVE,
        params={"entity_type": source.entity_type.name, "source": source.name},
        title=f"Remove {source}",
        lane=_build_lane(source.entity_type.name, source.name),
        idempotency_key=idempotency_key,
        acting_user=acting_user,
    )


def _build_lane(entity_type: str, source: str) -> str:
    return f"entities/{entity_type}/{source}"
