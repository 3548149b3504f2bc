"""A user for each role, logged in to the admin (`<role>_client`) or holding an API token (`<role>_api`)."""

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from core.accounts import tokens

PASSWORD = "a password for tests"


class ApiClient(Client):
    """Takes paths below /api/v1/ and sends bodies as JSON."""

    def __init__(self, token=None):
        super().__init__(headers={"Authorization": f"Bearer {token}"} if token else {})

    def generic(self, method, path, *args, **kwargs):
        return super().generic(method, path if path.startswith("/") else f"/api/v1/{path}", *args, **kwargs)

    def post(self, path, data=None, content_type="application/json", **kwargs):
        return super().post(path, data, content_type, **kwargs)


def make_user(role, username=None):
    user = User.objects.create_user(username or role.lower(), password=PASSWORD, is_staff=True)
    user.groups.add(Group.objects.get(name=role))
    return user


def create_user_token(user):
    return tokens.create_token(user=user, acting_user=user)


def create_logged_in_client(user):
    client = Client()
    client.force_login(user, backend="django.contrib.auth.backends.ModelBackend")
    return client


@pytest.fixture
def viewer(db):
    return make_user("Viewer")


@pytest.fixture
def operator(db):
    return make_user("Operator")


@pytest.fixture
def administrator(db):
    return make_user("Administrator")


@pytest.fixture
def viewer_client(viewer):
    return create_logged_in_client(viewer)


@pytest.fixture
def operator_client(operator):
    return create_logged_in_client(operator)


@pytest.fixture
def administrator_client(administrator):
    return create_logged_in_client(administrator)


@pytest.fixture
def anonymous_api(db):
    return ApiClient()


@pytest.fixture
def viewer_api(viewer):
    return ApiClient(create_user_token(viewer))


@pytest.fixture
def operator_api(operator):
    return ApiClient(create_user_token(operator))


@pytest.fixture
def administrator_api(administrator):
    return ApiClient(create_user_token(administrator))
