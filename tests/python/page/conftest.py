from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from page.browsing import chromium, proxy_for
from serving import PATIENCE, serve
from toy_models import endless

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="package")
def server(tokenmill, smollm):
    """The real model, with a small context."""
    flags = "-q int8 --threads 1 --max-model-len 256 --temperature 0 --max-tokens 8"
    with serve(
        tokenmill, smollm, *flags.split(), "--served-model-name", "smol", "alias"
    ) as running:
        yield running


@pytest.fixture
def proxy(server):
    with proxy_for(server) as running:
        yield running


@pytest.fixture
def tiny(tmp_path, smollm):
    return [*endless(tmp_path, smollm), "--threads", "1"]


@pytest.fixture
def visit(browser):
    """Opens the page. The test fails on a script error, a broken policy or a request elsewhere."""
    faults = []
    with ExitStack() as stack:

        def open_page(url, status="Ready", **options):
            context = stack.enter_context(browser.new_context(**options))
            context.set_default_timeout(PATIENCE * 1000)
            context.on("weberror", lambda event: faults.append(event.error))
            context.on("console", lambda log: "Security Policy" in log.text and faults.append(log))
            context.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent))
            page = context.new_page()
            page.goto(url)
            expect(page.get_by_role("status")).to_have_text(status)
            return page

        yield open_page
    assert not faults
