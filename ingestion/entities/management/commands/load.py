from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, UserOption
from core.jobs.commands import JobCommand
from core.jobs.uploads.mappings import parse_column_options
from core.jobs.uploads.options import (
    FILE_FORMATS,
    ClearMissingOption,
    ColumnOption,
    DateOrderOption,
    DecimalMarkOption,
    EncodingOption,
    ErrorsOption,
    KeyOption,
    MappingOption,
    NullOption,
    SaveMappingOption,
    SheetOption,
    reject_overwriting_input,
)
from core.jobs.uploads.storage import store_local_file
from core.tables.options import ReadOptions
from ingestion.entities.services.loads import start_load


class Command(JobCommand):
    help = "Load a file of records, or of relationships (from, kind, to), and wait. Exits 0 only if every row loads."

    def handle(
        self,
        entity_type: Annotated[str, Argument(metavar="TYPE", help="The entity type's name.")],
        file: Annotated[Path, Argument(metavar="FILE", help=FILE_FORMATS)],
        source: Annotated[str, Option(metavar="NAME", help="Whose records these are.")],
        key: KeyOption = None,
        column: ColumnOption = None,
        null: NullOption = None,
        mapping: MappingOption = None,
        save_mapping: SaveMappingOption = None,
        clear_missing: ClearMissingOption = False,
        update: Annotated[bool, Option("--update", help="Reject a row whose key the source does not have.")] = False,
        dry_run: Annotated[bool, Option("--dry-run", help="Check and count, and store nothing.")] = False,
        errors: ErrorsOption = None,
        encoding: EncodingOption = None,
        sheet: SheetOption = None,
        decimal_mark: DecimalMarkOption = None,
        date_order: DateOrderOption = None,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        reject_overwriting_input(file, errors)
        acting_user = get_user_by_username(user)
        read_options = ReadOptions(
            encoding=encoding,
            sheet=sheet,
            decimal_mark=decimal_mark,
            date_order=date_order,
            columns=parse_column_options(column),
            key_columns=key or [],
            null_values=null or [],
            clear_missing=clear_missing,
        )
        job = start_load(
            entity_type=entity_type,
            source=source,
            upload=store_local_file(path=file, acting_user=acting_user),
            update=update,
            dry_run=dry_run,
            read_options=read_options,
            mapping=mapping,
            save_mapping_as=save_mapping,
            acting_user=acting_user,
        )
        self.wait_and_report(job, as_json=as_json, errors_path=errors)
