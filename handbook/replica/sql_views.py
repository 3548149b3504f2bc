"""One typed view for each list, `handbook.<list>`, for BI tools."""

from typing import Any

from django.apps.registry import Apps
from django.db import DatabaseError, transaction
from psycopg import errors
from psycopg.sql import SQL, Composed, Identifier, Literal

from core.alerts import clear_alert, raise_alert
from core.db.sql import open_raw_cursor
from core.errors import Refused
from core.fields.kinds import FieldKind
from handbook.definitions.catalog import decode_definition
from handbook.definitions.format import ListDefinition
from handbook.models import ReferenceList

VIEW_SCHEMA = "handbook"
VIEW_ALERT = "sql_view_outdated"

_SQL_TYPES = {
    FieldKind.INTEGER: "bigint",
    FieldKind.FLOAT: "double precision",
    FieldKind.NUMBER: "numeric",
    FieldKind.BOOLEAN: "boolean",
    FieldKind.DATE: "date",
    FieldKind.TIMESTAMP: "timestamp with time zone",
    FieldKind.TRANSLATIONS: "jsonb",
}
_STANDARD_COLUMNS = [
    ("id", "text"),
    ("is_archived", "boolean"),
    ("replica_version", "integer"),
    ("replaced_by", "text"),
]
_SELECT_COLUMNS = (
    "SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute "
    "JOIN pg_class ON pg_class.oid = attrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace "
    "WHERE nspname = %s AND relname = %s AND attnum > 0 ORDER BY attnum"
)
_CREATE_VIEW = SQL(
    "CREATE OR REPLACE VIEW {view} AS "
    "SELECT entry.external_id AS id, entry.is_archived, entry.replica_version, state.* "
    "FROM handbook_entry AS entry, json_to_record(entry.state::json) AS state ({columns}) WHERE entry.type = {name}"
)


def sync_view(definition: ListDefinition) -> None:
    """Create or change the list's view. Raises Refused if another database object needs a column that it would lose.

    Without the privilege to do so it raises an alert instead, since the list works without its view.
    """
    try:
        with transaction.atomic():
            _replace_view(definition)
    except DatabaseError as error:
        if isinstance(cause := error.__cause__, errors.DependentObjectsStillExist):
            raise Refused(
                f"The view {VIEW_SCHEMA}.{definition.name} must be recreated for this change, and "
                f"{cause.diag.message_detail}. Drop that first.",
                code="view_in_use",
            ) from None
        if not isinstance(cause, errors.InsufficientPrivilege | errors.WrongObjectType):
            raise
        message = (
            f"The view {VIEW_SCHEMA}.{definition.name} is missing or outdated: {cause.diag.message_primary}. "
            f"Let Refdesk's role own the schema {VIEW_SCHEMA}, then run `refdesk migrate`."
        )
        raise_alert(VIEW_ALERT, message, subject=definition.name)
    else:
        clear_alert(VIEW_ALERT, subject=definition.name)


def sync_views_after_migration(*, apps: Apps | None = None, **_: Any) -> None:
    """A receiver of `post_migrate`. `apps` has the models as they are after the migrations that ran."""
    if apps and ReferenceList._meta.model_name in apps.all_models["handbook"]:
        for text in apps.get_model("handbook", "ReferenceList").objects.values_list("definition", flat=True):
            sync_view(decode_definition(text))


def _replace_view(definition: ListDefinition) -> None:
    fields = [(name, _SQL_TYPES.get(field.kind, "text")) for name, field in definition.fields.items() if name != "id"]
    columns, view = [*_STANDARD_COLUMNS, *fields], Identifier(VIEW_SCHEMA, definition.name)
    with open_raw_cursor() as cursor:
        stored_columns = cursor.execute(_SELECT_COLUMNS, [VIEW_SCHEMA, definition.name]).fetchall()
        if stored_columns == columns:
            return
        # `CREATE SCHEMA IF NOT EXISTS` needs the privilege to create one even if it exists.
        if cursor.execute("SELECT to_regnamespace(%s)", [VIEW_SCHEMA]).fetchall() == [(None,)]:
            cursor.execute(SQL("CREATE SCHEMA {}").format(Identifier(VIEW_SCHEMA)))
        # PostgreSQL can only append columns to a view.
        if stored_columns != columns[: len(stored_columns)]:
            cursor.execute(SQL("DROP VIEW {}").format(view))
        cursor.execute(
            _CREATE_VIEW.format(view=view, columns=_format_columns(columns[3:]), name=Literal(definition.name))
        )


def _format_columns(columns: list[tuple[str, str]]) -> Composed:
    return SQL(", ").join(SQL("{} {}").format(Identifier(name), SQL(sql_type)) for name, sql_type in columns)
