from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, RefdeskCommand, UserOption
from sources.services import backfill_statuses


class Command(RefdeskCommand):
    help = "Compute the registry status of each source that has none."

    def handle(self, user: UserOption = SYSTEM_USERNAME, as_json: JsonOption = False) -> None:
        changed = backfill_statuses(acting_user=get_user_by_username(user))
        self.write_result({"changed": changed}, f"changed: {changed}", as_json=as_json)
