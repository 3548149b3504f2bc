from pathlib import Path
from typing import Annotated

from django_typer.management import command, initialize
from typer import Argument, Option

from core.commands import RefdeskCommand
from core.errors import InvalidInput
from core.tables.export import ExportFormat, iter_export, write_export
from ingestion.entities.models import get_entity_type
from ingestion.matching.services.export import prepare_export


class Command(RefdeskCommand):
    @initialize()
    def entities(self) -> None:
        """Read entities."""

    @command()
    def export(
        self,
        name: Annotated[str, Argument(metavar="TYPE", help="The entity type's name.")],
        golden: Annotated[bool, Option("--golden", help="One merged record for each cluster.")] = False,
        file_format: Annotated[
            ExportFormat | None, Option("--format", help="By default the extension of --output, or else jsonl.")
        ] = None,
        output: Annotated[Path | None, Option("--output", help="A file to write instead of standard output.")] = None,
    ) -> None:
        """Export a type's records with their cluster ids, ordered by source and key."""
        extension = output.suffix.removeprefix(".").lower() if output else ""
        file_format = file_format or (ExportFormat(extension) if extension in ExportFormat else ExportFormat.JSONL)
        if file_format == ExportFormat.PARQUET and not output:
            raise InvalidInput("--format parquet is binary, and requires --output FILE.")
        export = prepare_export(get_entity_type(name), file_format, golden=golden)
        if output:
            write_export(output, file_format, export.columns, export.rows)
            return
        for chunk in iter_export(file_format, export.columns, export.rows):
            self.stdout.write(chunk.decode(), ending="")
