"""Debian's Chromium, with a note of all that a page asks for and complains of."""

import shutil
from contextlib import ExitStack

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


class Browser:
    def __init__(self, **options):
        chromium = shutil.which("chromium")
        assert chromium, "run `make test-live`, which installs Chromium"
        with ExitStack() as stack:
            driver = stack.enter_context(sync_playwright())
            browser = driver.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])
            stack.callback(browser.close)
            self.page = browser.new_page(**{"viewport": {"width": 1360, "height": 800}} | options)
            self.close = stack.pop_all().close
        self.requests, self.complaints = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("console", lambda message: self.complaints.append(message.text))
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
