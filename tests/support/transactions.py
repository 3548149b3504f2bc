from contextlib import contextmanager

from django.db import transaction


@contextmanager
def roll_back_afterwards():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)
