import os
import shutil

import pytest
from django.conf import settings

from tests.support.users import create_logged_in_client

BROWSER_NAMES = ["chromium", "chromium-browser", "google-chrome"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if not program:
        pytest.skip("needs Chromium on PATH: `apt-get install chromium`, or `brew install --cask chromium`")
    from playwright.sync_api import sync_playwright  # Slow to load, and most runs never need it.

    with pytest.MonkeyPatch.context() as patch, sync_playwright() as playwright:
        # Playwright keeps an event loop on this thread, which Django would take for async code.
        patch.setitem(os.environ, "DJANGO_ALLOW_ASYNC_UNSAFE", "true")
        chromium = playwright.chromium.launch(executable_path=program)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser, live_server):
    """A Playwright page on a live server, so `page.goto("/admin/")` works. A script error fails the test."""
    context = browser.new_context(base_url=live_server.url, viewport={"width": 1440, "height": 900})
    page = context.new_page()
    script_errors = []
    page.on("pageerror", lambda error: script_errors.append(error.message))
    yield page
    context.close()
    assert script_errors == []


@pytest.fixture
def log_in(page, live_server):
    """`log_in(user)` gives the page that user's session."""

    def set_session_cookie(user):
        session = create_logged_in_client(user).cookies[settings.SESSION_COOKIE_NAME]
        page.context.add_cookies([{"name": session.key, "value": session.value, "url": live_server.url}])

    return set_session_cookie
