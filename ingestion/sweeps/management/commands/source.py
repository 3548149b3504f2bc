from pathlib import Path
from typing import Annotated

from django_typer.management import command, initialize
from typer import Argument

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, RefdeskCommand, UserOption
from core.errors import InvalidInput
from ingestion.sweeps.services.definitions import define_source


class Command(RefdeskCommand):
    @initialize()
    def source(self) -> None:
        """Manage suppliers' sources."""

    @command()
    def define(
        self,
        path: Annotated[Path, Argument(metavar="FILE", help="The source's definition, in TOML.")],
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        """Add a source, or replace the definition of the one with the same name. Its keys and offers stay."""
        try:
            text = Path(path).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeError:
            raise InvalidInput(f"{path} is not UTF-8 text, which TOML requires.") from None
        source, is_new = define_source(text=text, acting_user=get_user_by_username(user))
        result = {"name": source.name, "created": is_new}
        self.write_result(result, f"{'Added' if is_new else 'Updated'} the source {source}.", as_json=as_json)
