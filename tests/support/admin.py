from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.messages import get_messages
from django.urls import reverse


def get_page_url(model_or_row, view="changelist", *args):
    options = model_or_row._meta
    return reverse(f"admin:{options.app_label}_{options.model_name}_{view}", args=args)


def run_action(client, action, *rows, model=None, query="", **fields):
    """Post an admin action on `rows` and follow its redirect.

    `model` names the list when it is not the rows' own, `query` is its filter, and `fields` are posted too.
    """
    selection = {"action": action, ACTION_CHECKBOX_NAME: [row.pk for row in rows]}
    return client.post(f"{get_page_url(model or rows[0])}?{query}", selection | fields, follow=True)


def get_page_messages(response):
    """What the admin told the user on this page."""
    messages = response.context["messages"] if response.context else get_messages(response.wsgi_request)
    return [str(message) for message in messages]
