"""The vocabulary of the permission matrix."""

from enum import IntEnum


class Role(IntEnum):
    ANONYMOUS = 0
    NO_ROLE = 1  # Can log in and hold a token, but is in no group.
    VIEWER = 2
    OPERATOR = 3
    ADMINISTRATOR = 4
    SUPERUSER = 5
    NOBODY = 6


ANYONE, LOGGED_IN, VIEWER, OPERATOR, ADMINISTRATOR, SUPERUSER, NOBODY = Role


def expect_access(*, view=VIEWER, edit=NOBODY, delete=NOBODY, change=None, pages=None, actions=None):
    """`edit` is adding and changing; `change` is posting to a row's page, where that differs."""
    standard = {"view": view, "add": edit, "change": change or edit, "delete": delete}
    return {**standard, "pages": pages or {}, "actions": actions or {}}
