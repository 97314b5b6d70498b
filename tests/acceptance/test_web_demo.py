"""Each role's work in Chromium, on the real `lookback demo --web` with its workers."""

import hashlib
import io
import re
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect
from pypdf import PdfReader

from lookback.services.access.credentials import create_login_link
from lookback.services.access.roles import build_grants
from lookback.settings import Settings, install_settings
from tests.support.browser import open_page
from tests.support.common import wait_until
from tests.support.console import (
    assert_page_is_accessible,
    fetch_download,
    get_text,
    list_tabs,
    open_link,
    sign_in,
    submit_form,
)

LOANS = "Consumer loan approvals"
MAX_TAB_PRESSES = 30


def read_parent_ids():
    """Return the parent's id of each running process, by id."""
    parent_ids = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent_id, *_ = path.read_text().rpartition(")")[2].split()
            if state != "Z":
                parent_ids[int(path.parent.name)] = int(parent_id)
    return parent_ids


def list_descendants(process_id, parent_ids):
    children = [child for child, parent in parent_ids.items() if parent == process_id]
    return [*children, *(item for child in children for item in list_descendants(child, parent_ids))]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The running demo. On teardown, assert that SIGINT leaves no process and no file."""
    command, directory = [sys.executable, "-m", "lookback", "demo", "--web"], tmp_path_factory.mktemp("demo")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=directory) as process:
        try:
            output = ""
            while "Ctrl-C" not in output and (line := process.stdout.readline()):
                output += line
            env_path = Path(re.search(r"\. (\S+/env) ", output)[1])
            variables = dict(line.removeprefix("export ").split("=", 1) for line in env_path.read_text().splitlines())
            yield SimpleNamespace(
                link=re.search(r"http://127\.0\.0\.1:\d+/login#\S+", output)[0],
                loan_id=re.search(r"L\d{10}", output)[0],
                settings=Settings.from_environment(variables),
            )
            descendants = list_descendants(process.pid, read_parent_ids())
        finally:
            process.send_signal(signal.SIGINT)
    assert (process.returncode, len(descendants) > 6) == (130, True)
    wait_until(lambda: read_parent_ids().keys().isdisjoint(descendants), timeout_seconds=10)
    assert (env_path.parent.exists(), list(directory.iterdir())) == (False, [])


def create_link(demo, role, name="Test team", systems=None):
    with install_settings(demo.settings):
        return create_login_link(name, build_grants([role], systems), actor="test")


def press_tab_until_focused(page, selector):
    for _ in range(MAX_TAB_PRESSES):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            return
    pytest.fail(f"{selector} is not focused after {MAX_TAB_PRESSES} presses of Tab")


def test_printed_link_opens_every_page_once(demo, page):
    page.goto(demo.link)
    assert_page_is_accessible(page)
    submit_form(page, "Sign in")
    assert list_tabs(page) == ["Portfolio", "Findings", "Underwriter", "Operations"]
    assert page.locator("tbody tr").count() == 4
    assert re.search("Credit limit increases.*1 overdue", get_text(page, "tbody tr"))
    assert re.search("Insurance claims fast track.*Approved.*None open", get_text(page, "tbody tr:last-child"))
    for names in (
        ["Portfolio"],
        [LOANS],
        ["Fairness: ethnicity"],
        ["Findings"],
        ["Portfolio", "Credit limit increases", "What changed"],
        ["Underwriter"],
        ["Operations"],
        ["All runs"],
        ["Operations", "The whole event log"],
    ):
        for name in names:
            open_link(page, name)
        assert_page_is_accessible(page)
    submit_form(page, "Sign out")
    sign_in(page, demo.link)
    assert "link" in get_text(page, "[role=alert]")
    assert_page_is_accessible(page)


def test_viewer_reads_only_its_system_and_gets_no_form(demo, page):
    sign_in(page, create_link(demo, "viewer", systems=["screening"]))
    assert (list_tabs(page), page.locator("tbody tr").count()) == (["Portfolio", "Findings"], 1)
    open_link(page, "Job application screening")
    assert "Adverse impact ratio" in get_text(page, "figure")
    page.get_by_text("1 closed finding").click()
    open_link(page, "Fairness: sex")
    assert get_text(page, ".overall").startswith("Resolved")
    assert "Fail" not in get_text(page, "figcaption")
    page.go_back()
    open_link(page, "Latest report")
    assert "Signed off by Compliance team" in get_text(page)
    assert page.locator("main form").count() == 0
    pdf = fetch_download(page, page.get_by_role("link", name="Download PDF"))
    assert hashlib.sha256(pdf).hexdigest() == get_text(page, "dd code")
    open_link(page, "Read the report")
    assert get_text(page, "h1") == "Job application screening"
    assert page.locator("h1").evaluate("heading => getComputedStyle(heading).color") == "rgb(20, 48, 79)"
    assert page.goto(page.url.partition("/reports")[0] + "/systems/loans").status == 403
    assert_page_is_accessible(page)


def test_reviewer_responds_and_signs_off_by_keyboard_without_javascript(demo, browser, page):
    due = datetime.now(UTC).date() + timedelta(days=20)
    with open_page(browser, java_script_enabled=False) as reviewer_page:
        reviewer_page.goto(link := create_link(demo, "reviewer", "Fair lending team"))
        reviewer_page.get_by_label("Sign-in link").fill(link)
        submit_form(reviewer_page, "Sign in")
        open_link(reviewer_page, LOANS)
        open_link(reviewer_page, "Drift: decisions")
        keyboard = reviewer_page.keyboard
        for key in ("Tab", "Enter"):  # the link that skips the header
            keyboard.press(key)
        press_tab_until_focused(reviewer_page, "[name=state]")
        keyboard.press("ArrowDown")
        for selector, text in (
            ("#owner", "Pricing team"),
            ("#due", due.isoformat()),
            ("#note", "The cut-off is being reviewed."),
        ):
            press_tab_until_focused(reviewer_page, selector)
            reviewer_page.locator(selector).fill(text)  # the keys of a date depend on the locale
        press_tab_until_focused(reviewer_page, "main button")
        with reviewer_page.expect_navigation():
            keyboard.press("Enter")
        assert "Your response is recorded" in get_text(reviewer_page, "[role=status]")
        assert get_text(reviewer_page, ".timeline li").startswith(
            f"Remediating Pricing team · due {due.day} {due:%B %Y} The cut-off is being reviewed. "
            "Recorded by Fair lending team"
        )
        assert get_text(reviewer_page, ".overall").startswith("Open since")

        open_link(reviewer_page, LOANS)
        open_link(reviewer_page, "Latest report")
        reviewer_page.get_by_label("I have read this report").check()
        submit_form(reviewer_page, "Sign off")
        assert "A second person may add an approval" in get_text(reviewer_page)
        report_url = reviewer_page.url

    sign_in(page, create_link(demo, "reviewer", "Audit committee"))
    page.goto(report_url)
    page.get_by_label("I have read this report").check()
    submit_form(page, "Approve")
    assert re.search("Signed off by Fair lending team.*Approved by Audit committee", get_text(page, ".panel"))
    assert_page_is_accessible(page)


def test_operator_starts_and_follows_a_run(demo, page):
    sign_in(page, create_link(demo, "operator", "Platform team"))
    open_link(page, "Operations")
    assert "Not a JSON object or a whole row loans" in get_text(page)
    page.get_by_label("System", exact=True).select_option("claims")
    last_month = datetime.strptime(page.get_by_label("Period").input_value() + "Z", "%Y-%m%z")
    page.get_by_label("Period").fill("last month")
    submit_form(page, "Start run")
    assert "is not a period" in get_text(page, "[role=alert]:focus")
    page.get_by_label("Period").fill(f"{last_month - timedelta(days=1):%Y-%m}")
    submit_form(page, "Start run")
    expect(page.get_by_role("status")).to_contain_text("The run is done", timeout=180_000)
    assert_page_is_accessible(page)
    open_link(page, "Open the report")
    assert "Insurance claims fast track" in get_text(page, ".subtitle")
    assert "What changed from revision 1 No verdict changed." in get_text(page)
    open_link(page, "Operations")
    assert "Run Platform team claims" in get_text(page)


def test_underwriter_changes_a_decision_and_writes_its_notice(demo, page):
    sign_in(page, create_link(demo, "underwriter", "Loan desk"))
    assert list_tabs(page) == ["Underwriter"]
    page.get_by_label("Decision id").fill("L0")
    submit_form(page, "Look up")
    assert "no stored decision “L0”" in get_text(page, "[role=alert]")
    page.get_by_label("Decision id").fill(demo.loan_id)
    submit_form(page, "Look up")
    logged_result = get_text(page, ".overall")
    assert logged_result.startswith("The score is unfavourable")
    assert "is logged as declined" in get_text(page)
    assert "The smallest change found" in get_text(page, ".card")
    assert demo.loan_id not in page.url
    assert_page_is_accessible(page)

    profile = {"Income": "60000", "Loan amount": "10000", "Term in months": "24", "Debt ratio": "0.3"}
    profile |= {"Years employed": "5"}
    for label, value in (profile | {"Income": "plenty"}).items():
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("Region", exact=True).select_option("west")
    submit_form(page, "Score again")
    assert page.locator("[aria-invalid]").input_value() == "plenty"
    assert_page_is_accessible(page)
    page.get_by_label("Income", exact=True).fill(profile["Income"])
    submit_form(page, "Score again")
    # The demo's model: 1 / (1 + exp(-(1.3 + 2.7 - 0.6 - 0.48 - 1.2 + 0.45))).
    assert "The score is 0.898" in get_text(page, ".overall")
    assert "This is not the logged decision" in get_text(page)
    assert page.get_by_role("button", name="Prepare the notice").count() == 0

    submit_form(page, "Reset")
    assert get_text(page, ".overall") == logged_result
    submit_form(page, "Prepare the notice")
    assert f"Reference: {demo.loan_id}" in get_text(page, ".notice-text")
    assert_page_is_accessible(page)
    page.get_by_label("Name and address").fill("The applicant\n3 Example Street")
    pdf = fetch_download(page, page.get_by_role("button", name="Download PDF"))
    assert "3 Example Street" in PdfReader(io.BytesIO(pdf)).pages[0].extract_text()

    open_link(page, "Underwriter")
    for label, value in profile.items():
        page.get_by_label(label, exact=True).fill(value)
    page.get_by_label("Region", exact=True).select_option("west")
    submit_form(page, "Score")
    assert "The score is 0.898" in get_text(page, ".overall")


def test_emitter_has_no_pages(demo, page):
    sign_in(page, create_link(demo, "emitter"))
    assert (get_text(page, "h1"), list_tabs(page)) == ("Your role has no pages", [])
    assert_page_is_accessible(page)
