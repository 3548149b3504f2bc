from typing import Annotated

from typer import Argument, Option

from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.accounts.tokens import create_token
from core.commands import JsonOption, RefdeskCommand, UserOption


class Command(RefdeskCommand):
    help = "Create an API token and print it. It cannot be shown again."

    def handle(
        self,
        owner: Annotated[str, Argument(metavar="USER", help="The user whom the token acts as.")],
        name: Annotated[str, Option(help="What the token is for.")] = "",
        user: UserOption = SYSTEM_USERNAME,
        as_json: JsonOption = False,
    ) -> None:
        token = create_token(user=get_user_by_username(owner), name=name[:100], acting_user=get_user_by_username(user))
        self.write_result({"token": token}, token, as_json=as_json)
