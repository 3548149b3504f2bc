import shlex
import sys
from datetime import UTC, datetime
from getpass import getpass
from pathlib import Path
from typing import Annotated, Any

from django.conf import settings
from django.core.management import CommandError
from django_typer.management import command
from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, Permission, get_user_by_username, require_permission
from core.commands import JsonOption, UserOption
from core.errors import InvalidInput
from core.jobs.commands import JobCommand
from core.jobs.uploads import options
from core.jobs.uploads.mappings import parse_column_options
from core.jobs.uploads.storage import store_local_file
from core.pluralization import format_count
from core.tables.export import ExportFormat
from core.tables.options import ReadOptions
from handbook.consumer.preview import preview_topics
from handbook.consumer.sampling import sample_topic
from handbook.definitions.catalog import Catalog, get_catalog
from handbook.definitions.format import format_toml, load_built_in_definitions, parse_toml
from handbook.definitions.inference import Sample
from handbook.files.export import ListExport
from handbook.publishing.verify import verify_topics
from handbook.services import conflicts, definitions, pulls
from handbook.services.inference import build_file_columns, propose_definition
from handbook.services.loads import start_load

ListArgument = Annotated[str, Argument(metavar="LIST", help="The list's name.")]


class Command(JobCommand):
    help = "Define, check, verify, export and load the reference lists."

    # Django's own `check` method has this name.
    @command(name="check")
    def check_source(
        self,
        messages: Annotated[int, Option(min=1, max=1000, help="How many of each topic's latest to read.")] = 3,
        as_json: JsonOption = False,
    ) -> None:
        """Show how the source's latest messages are read. Changes nothing. Built-in lists need no database."""
        catalog = get_catalog() if settings.DATABASE_URL else Catalog(load_built_in_definitions().values())
        topics = preview_topics(catalog, message_count=messages)
        lines = []
        for topic in topics:
            note = topic["error"] or ("" if topic["messages"] else "empty" if topic["exists"] else "does not exist")
            lines += [
                f"{topic['type']} from {topic['topic']}{note and f': {note}'}",
                *map(_format_message, topic["messages"]),
                *(f"  Warning: {warning}" for warning in topic["warnings"]),
            ]
        self.write_result(topics, "\n".join(lines), as_json=as_json)
        if denied_names := [topic["topic"] for topic in topics if topic["error"]]:
            raise CommandError(f"These topics cannot be read: {', '.join(denied_names)}.")
        if topics and not any(topic["exists"] for topic in topics):
            raise CommandError("None of the lists' topics exists. Check the cluster's address, and each list's topic.")
        if count := sum(message["outcome"] == "dead_letter" for topic in topics for message in topic["messages"]):
            raise CommandError(f"{count} of these would be dead letters. Adjust the list's definition or mapping file.")

    @command()
    def define(self, file: Path, user: UserOption = SYSTEM_USERNAME, as_json: JsonOption = False) -> None:
        """Create a list from a TOML file, or change its definition."""
        try:
            definition = parse_toml(file.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise InvalidInput(f"Cannot read {file}: {error}.") from None
        result = definitions.define_list(definition=definition, acting_user=get_user_by_username(user))
        outcome = "created" if result.is_created else "changed" if result.is_changed else "unchanged"
        text = f"The list {definition.name} is {outcome}."
        if result.changed_entry_count:
            text += f" {format_count(result.changed_entry_count, 'entry has', 'entries have')} other values."
        self.write_result({"name": definition.name, **vars(result)}, text, as_json=as_json)

    @command()
    def infer(
        self,
        file: Annotated[Path | None, Argument(help=options.FILE_FORMATS)] = None,
        topic: Annotated[str | None, Option(help="Sample this Kafka topic instead of a file.")] = None,
        name: Annotated[str, Option(help="The list's name. By default, after the file or topic.")] = "",
        null: options.NullOption = None,
        encoding: options.EncodingOption = None,
        sheet: options.SheetOption = None,
        user: UserOption = SYSTEM_USERNAME,
    ) -> None:
        """Print a proposed definition, to check and give to `define`. Changes nothing."""
        require_permission(get_user_by_username(user), Permission.ADMINISTER)
        if file and not topic:
            sample = _sample_local_file(file, ReadOptions(encoding=encoding, sheet=sheet, null_values=null or []))
        elif topic and not file:
            sample = sample_topic(topic, get_catalog().consumer_group)
        else:
            raise InvalidInput("Give either FILE or --topic.")
        proposal = propose_definition(sample, name=name)
        if file:
            columns = build_file_columns(sample, proposal.column_by_field)
            values = [("column", f"{field}={title}") for field, title in columns.items()]
            values += [*(("null", text) for text in null or ()), ("encoding", encoding or ""), ("sheet", sheet or "")]
            arguments = [word for option, value in values if value for word in (f"--{option}", value)]
            load_command = shlex.join(["refdesk", "handbook", "load", proposal.definition.name, str(file), *arguments])
            # A line break in a title would end the comment.
            self.stdout.write(f"# After `define`: {''.join(filter(str.isprintable, load_command))}")
        self.stdout.write(format_toml(proposal.definition), ending="")

    @command()
    def show(self, list_name: ListArgument, user: UserOption = SYSTEM_USERNAME) -> None:
        """Print a list's definition, as a file to change and give to `define`."""
        require_permission(get_user_by_username(user), Permission.VIEW)
        self.stdout.write(format_toml(definitions.get_stored_definition(list_name)), ending="")

    @command()
    def pull(self, list_name: ListArgument, user: UserOption = SYSTEM_USERNAME, as_json: JsonOption = False) -> None:
        """Read every row of the list's file, feed or query, apply it, and look for entries that are gone."""
        job = pulls.start_pull(list_name=list_name, acting_user=get_user_by_username(user))
        self.wait_and_report(job, as_json=as_json)

    @command(name="set-secret")
    def set_secret(
        self,
        list_name: ListArgument,
        remove: Annotated[bool, Option("--remove", help="Remove the secret instead.")] = False,
        user: UserOption = SYSTEM_USERNAME,
    ) -> None:
        """Store a pulled list's connection URI or token, from a prompt or from standard input."""
        secret = "" if remove else getpass("Secret: ") if sys.stdin.isatty() else sys.stdin.read()
        if not (remove or secret.strip()):
            raise InvalidInput("The secret is empty. To remove the stored one, give --remove.")
        pulls.set_secret(list_name=list_name, secret=secret, acting_user=get_user_by_username(user))
        self.stdout.write(f"The secret of {list_name} is {'removed' if remove else 'stored'}.")

    @command(name="reset-versions")
    def reset_versions(
        self, list_name: ListArgument, reason: str = "", user: UserOption = SYSTEM_USERNAME, as_json: JsonOption = False
    ) -> None:
        """After the source has moved: forget the list's stored versions, and accept its open conflicts."""
        count, result = conflicts.reset_versions(
            list_name=list_name, reason=reason, acting_user=get_user_by_username(user)
        )
        if result.job:
            return self.wait_and_report(result.job, as_json=as_json)
        lines = [f"Reset {format_count(count, 'version')}, and accepted {format_count(result.done, 'conflict')}."]
        lines += [f"  {subject}: {cause}" for subject, cause in result.skipped]
        summary = {"versions_reset": count, "done": result.done, "skipped": [row._asdict() for row in result.skipped]}
        self.write_result(summary, "\n".join(lines), as_json=as_json)
        if result.skipped:
            raise CommandError(f"{format_count(len(result.skipped), 'conflict')} could not be applied.")
        return None

    @command()
    def verify(
        self,
        repair: Annotated[bool, Option("--repair", help="Publish the differing entries again.")] = False,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Compare the published topics with the replica. Exits 1 if any difference is left."""
        verification = verify_topics(repair=repair, acting_user=get_user_by_username(user))
        lines = [f"{item.key.replace(':', ' ', 1)!r} {item.problem}" for item in verification.listed]
        lines.append(
            f"{verification.entries:,} entries, {verification.differing:,} differences, "
            f"{verification.repaired:,} repaired."
        )
        result = {
            **vars(verification),
            "listed": [{"key": item.key, "problem": item.problem} for item in verification.listed],
        }
        self.write_result(result, "\n".join(lines), as_json=as_json)
        if remaining_count := verification.differing - verification.repaired:
            fix = "Only the topic has those keys, so remove them there" if repair else "Run it again with --repair"
            raise CommandError(f"The topics differ from the replica in {remaining_count:,} entries. {fix}.")

    @command()
    def export(
        self,
        list_name: ListArgument,
        as_of: Annotated[
            str | None, Option(metavar="TIME", help="Such as 2026-06-01T12:00:00Z. UTC by default.")
        ] = None,
        file_format: Annotated[ExportFormat, Option("--format")] = ExportFormat.JSONL,
        user: UserOption = SYSTEM_USERNAME,
    ) -> None:
        """Print a list, archived entries included, as it is now or was at some time."""
        require_permission(get_user_by_username(user), Permission.VIEW)
        export = ListExport(get_catalog().get_list(list_name), file_format, _parse_as_of(as_of) if as_of else None)
        for chunk in export.iter_chunks():
            if file_format == ExportFormat.PARQUET:
                sys.stdout.buffer.write(chunk)
            else:
                self.stdout.write(chunk.decode(), ending="")

    @command()
    def load(
        self,
        list_name: ListArgument,
        file: Path,
        dry_run: Annotated[bool, Option("--dry-run", help="Report what would happen, and change nothing.")] = False,
        run: Annotated[int | None, Option(metavar="ID", help="Count the file as this open run's re-emission.")] = None,
        column: options.ColumnOption = None,
        key: options.KeyOption = None,
        null: options.NullOption = None,
        mapping: options.MappingOption = None,
        save_mapping: options.SaveMappingOption = None,
        clear_missing: options.ClearMissingOption = False,
        errors: options.ErrorsOption = None,
        encoding: options.EncodingOption = None,
        sheet: options.SheetOption = None,
        decimal_mark: options.DecimalMarkOption = None,
        date_order: options.DateOrderOption = None,
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Feed a table file through the same rules as the source's events."""
        options.reject_overwriting_input(file, errors)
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
            list_name=list_name,
            upload=store_local_file(path=file, acting_user=acting_user),
            options=read_options,
            mapping=mapping,
            save_mapping_as=save_mapping,
            run_id=run,
            dry_run=dry_run,
            acting_user=acting_user,
        )
        self.wait_and_report(job, as_json=as_json, errors_path=errors)


def _sample_local_file(path: Path, read_options: ReadOptions) -> Sample:
    from handbook.files.sampling import sample_file  # Polars must not load with Django.

    try:
        with path.open("rb") as file:
            return sample_file(file, read_options, name=path.name)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror or error}.") from None


def _format_message(message: dict[str, Any]) -> str:
    details = dict(message)
    head = f"  [{details.pop('partition')}]@{details.pop('offset')} {details.pop('outcome')}:"
    return " ".join([head, *(f"{name}={value!r}" for name, value in details.items())])


def _parse_as_of(text: str) -> datetime:
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"--as-of must be a time such as 2026-06-01T12:00:00Z, and is {text!r}.") from None
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
