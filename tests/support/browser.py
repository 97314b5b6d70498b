"""Headless Chromium, driven by Playwright, and accessibility checks by axe-core.

    with start_browser() as browser, open_page(browser) as page:
        page.goto(url)
        assert find_accessibility_violations(page) == []

Playwright's synchronous API occupies the thread's event loop, so launch the browser in a fixture of at most module
scope.
"""

import os
import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

LAPTOP_VIEWPORT = {"width": 1280, "height": 800}
PHONE_VIEWPORT = {"width": 375, "height": 740}
_DISABLED_FEATURES = (
    # Chromium's own interface and its spare renderers would nearly double the CPU time of a navigation.
    "InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIReloadButton,SpareRendererForSitePerProcess",
    "RenderDocument",
    # The flag replaces Playwright's, so it repeats those that affect navigation or use the network.
    "AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,PaintHolding",
    "AvoidCorsURLLoaderRestartOnRedirect,HttpsFirstBalancedModeAutoEnable,HttpsUpgrades,ThirdPartyStoragePartitioning",
    "AimEnabled,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,OptimizationHints,PreconnectToSearch",
    "SkipListAccountsWithoutGaiaCookies",
)
CHROMIUM_FLAGS = (
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    "--disable-site-isolation-trials",
    "--disable-gpu",
    # Without these, Chromium contacts its vendor's hosts at startup.
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
_TIMEOUT_MILLISECONDS = 90_000


def find_chromium():
    """Return the path of Chromium. If it is not on the PATH, skip the test, or fail it in CI."""
    if not (executable_path := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs Chromium")
    return executable_path


@contextmanager
def start_browser():
    executable_path = find_chromium()
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, viewport=LAPTOP_VIEWPORT, **context_options):
    """Yield a page with its own cookies. `context_options` are Playwright's, such as `offline`.

    On exit, assert that no script raised an exception, opened a dialog or violated the content security policy.
    """
    errors = []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def record_dialog(dialog):
        errors.append(f"{dialog.type} dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(viewport=viewport, **context_options) as context:
        context.set_default_timeout(_TIMEOUT_MILLISECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", record_policy_violation)
        page.on("dialog", record_dialog)
        yield page
    assert errors == []


def find_accessibility_violations(page):
    """Return a line for each element that violates one of axe's default rules, of any impact. Frames are skipped."""
    results = Axe().run(page, options={"resultTypes": ["violations"], "iframes": False, "preload": False})
    return [
        f"{violation['impact']} {violation['id']}: {node['html'][:200]}"
        for violation in results.response["violations"]
        for node in violation["nodes"]
    ]


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")
