import contextlib

import pytest
from support.console import RecordingVehicle, start_server

from uav_follow.benchmarks.console import launch_chromium
from uav_follow.errors import InputError


@pytest.fixture
def vehicle():
    return RecordingVehicle()


@pytest.fixture
def server(vehicle):
    with contextlib.closing(start_server(vehicle)) as server:
        yield server


# Playwright runs an event loop on this thread, so it must be closed after each module.
@pytest.fixture(scope="module")
def browser(report_missing_dependency):
    with contextlib.ExitStack() as stack:
        try:
            browser = stack.enter_context(launch_chromium())
        except InputError as error:
            report_missing_dependency(str(error))
        yield browser


@pytest.fixture
def open_page(browser):
    """Provide a function that opens a page. Any JavaScript error fails the test."""
    errors = []
    with contextlib.ExitStack() as stack:

        def open_page(url, width=1024, height=700, **options):
            page = stack.enter_context(
                browser.new_page(viewport={"width": width, "height": height}, **options)
            )
            page.on("pageerror", errors.append)
            page.set_default_timeout(60_000)
            page.goto(url)
            return page

        yield open_page
    assert not errors
