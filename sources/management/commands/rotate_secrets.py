from core.accounts.roles import SYSTEM_USERNAME, get_user_by_username
from core.commands import JsonOption, RefdeskCommand, UserOption
from sources.credentials import rotate_secrets


class Command(RefdeskCommand):
    help = "Encrypt every supplier's secret again, with the first key in REFDESK_ENCRYPTION_KEYS."

    def handle(self, user: UserOption = SYSTEM_USERNAME, as_json: JsonOption = False) -> None:
        rotated = rotate_secrets(acting_user=get_user_by_username(user))
        self.write_result({"rotated": rotated}, f"rotated: {rotated}", as_json=as_json)
