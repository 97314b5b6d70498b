"""The console in Chromium: sign-in by a provider, empty and error states, untrusted text, and a large portfolio."""

import json
from unittest.mock import patch

from psycopg import Cursor

from lookback.services.audits import run_requests
from lookback.services.audits.runner import execute_next_run
from lookback.services.reviews.findings import list_findings
from lookback.services.reviews.portfolio import get_report
from lookback.services.reviews.sign_offs import list_sign_offs
from lookback.services.systems.registration import migrate_database
from tests.support.browser import open_page
from tests.support.console import assert_page_is_accessible, get_text, list_tabs, open_link, sign_in, submit_form
from tests.support.oidc_provider import run_oidc_provider
from tests.support.release import restore_released_database
from tests.support.reviews import DUE, get_fairness_finding, make_group_decisions, run_month
from tests.support.service import ServiceTestClient, count_rows, execute_sql
from tests.support.web import run_web_server
from tests.support.web_loans import register_loan_system

MARKUP = "\"'></textarea></title><img src=x onerror=alert(1)><b id=injected>{{7*7}}"
ALL_ROLES = ["reviewer", "operator", "underwriter"]
# Adds 199 copies of the only system, each with three years of copies of the only report.
COPY_SYSTEM_SQL = """
    INSERT INTO systems (name, key, cadences) SELECT name || n, key, cadences FROM systems, generate_series(1, 199) n;
    INSERT INTO system_versions (system_id, digest, stored_digest, text, files)
    SELECT s.id, digest, stored_digest, replace(text, '"sample"', '"' || name || '"'), files
    FROM system_versions, systems s WHERE name <> 'sample';
    INSERT INTO runs (system_id, period, revision, starts_at, ends_at, as_of, filter, scheduled, send, state, findings,
                      documents, finished_at)
    SELECT s.id, to_char(starts_at - shift + '9 days', 'YYYY-MM'), 1, starts_at - shift, ends_at - shift, as_of,
           filter, scheduled, send, state, findings, documents, finished_at
    FROM runs, systems s, generate_series(0, 35) n, make_interval(months => n) shift WHERE name <> 'sample';
    INSERT INTO run_summaries (run_id, system_id, cadence, ends_at, is_filtered, status, headline, audited,
                               min_impact_ratio, areas, changes, measures)
    SELECT r.id, r.system_id, cadence, r.ends_at, false, status, headline, audited, min_impact_ratio, areas, changes,
           '[]'
    FROM run_summaries, runs r WHERE r.id <> run_id;
    ANALYZE
"""


def test_provider_signs_in_and_returns_to_the_requested_page(client, page, monkeypatch):
    with run_oidc_provider() as provider:
        for name, value in provider.get_environment("risk=reviewer:sample").items():
            monkeypatch.setenv(name, value)
        with run_web_server() as web:
            provider.claims = {"email": "intern@example.com", "groups": ["interns"], "email_verified": True}
            page.goto(f"{web.url}/systems/sample")
            assert_page_is_accessible(page)
            open_link(page, "Sign in")
            assert "has no role" in get_text(page)

            provider.claims = {"email": "risk@example.com", "groups": ["risk"], "email_verified": True}
            page.goto(f"{web.url}/systems/sample")
            open_link(page, "Sign in")
            assert (page.url, list_tabs(page)) == (f"{web.url}/systems/sample", ["Portfolio", "Findings"])
            assert "risk@example.com" in get_text(page, "header")
            submit_form(page, "Sign out")
            page.goto(f"{web.url}/systems/sample")
            assert get_text(page, "h1") == "Sign in"


def test_empty_pages_say_what_to_do(web, page, tmp_path):
    def assert_pages_contain(text_by_path):
        for path, expected_text in text_by_path.items():
            page.goto(web.url + path)
            assert expected_text in get_text(page), path
            assert_page_is_accessible(page)

    sign_in(page, web.create_link(ALL_ROLES))
    assert_pages_contain(
        {
            "/": "lookback register SYSTEM.toml",
            "/findings": "No findings to show",
            "/underwriter": "None of your systems has a model",
            "/operations": "First register a system",
            "/reports/1": "There is no such run",
            "/findings?page=0": "The request is not valid",
        }
    )
    ServiceTestClient(tmp_path).register()
    assert_pages_contain(
        {
            "/": "No report yet",
            "/?query=other": "No system matches “other”",
            "/systems/sample": "lookback push sample FILE",
            "/systems/sample/underwriter": "An explanation requires a model",
        }
    )


def test_markup_in_names_and_notes_stays_text(client, web, page):
    client.register(
        top_level_keys=f"title = {json.dumps(MARKUP)}",
        edit=lambda text: text.replace("sex = {}", f"sex = {{ labels = {{ f = {json.dumps(MARKUP)} }} }}"),
    )
    run_month(client, "2025-01", "fail")
    run_id = run_month(client, "2025-02", "fail").manifest.run
    sign_in(page, web.create_link(ALL_ROLES, name=MARKUP))
    page.goto(finding_url := f"{web.url}/findings/{get_fairness_finding().id}")
    page.get_by_label("Owner").fill(MARKUP)
    page.get_by_label("Note").fill(note := f"{MARKUP}\n\N{HEBREW LETTER ALEF} \N{RIGHT-TO-LEFT OVERRIDE}")
    page.get_by_label("Due date").fill("2020-01-01")
    submit_form(page, "Record response")
    assert page.locator("[aria-invalid]").get_attribute("name") == "due"
    assert [page.get_by_label(label).input_value() for label in ("Owner", "Note")] == [MARKUP, note]
    assert_page_is_accessible(page)
    page.get_by_label("Due date").fill(DUE.isoformat())
    submit_form(page, "Record response")
    assert "[U+202E]" in get_text(page, ".timeline li")
    page.goto(report_url := f"{web.url}/reports/{run_id}")
    page.get_by_label("Note (optional)").fill(MARKUP)
    page.get_by_label("I have read this report").check()
    submit_form(page, "Sign off")
    other_urls = [web.url + path for path in ("/", "/systems/sample", "/findings", "/events", f"/?query={MARKUP}")]
    for url in (finding_url, report_url, f"{report_url}/report.html", *other_urls):
        page.goto(url)
        assert MARKUP in get_text(page, "body"), url
        assert page.locator("#injected, img[src=x]").count() == 0, url


def test_operator_retries_a_failed_run_without_javascript(client, web, browser):
    client.store(make_group_decisions("2025-01-10", "pass"))
    run_id = run_requests.request_run(client.name, "2025-01")
    execute_sql("UPDATE runs SET state = 'failed', finished_at = now(), error = 'The model is unreachable.'")
    with open_page(browser, java_script_enabled=False) as page:
        page.goto(link := web.create_link("operator", [client.name]))
        page.get_by_label("Sign-in link").fill(link)
        submit_form(page, "Sign in")
        for name in ("Operations", "1 failed", f"Run {run_id}"):
            open_link(page, name)
        assert get_text(page, ".overall") == "The run failed The model is unreachable."
        submit_form(page, "Retry")
        assert get_text(page, ".overall").startswith("The run is waiting")
        execute_next_run()
        open_link(page, "Check again")
        assert get_text(page, ".overall").startswith("The run is done")


def test_run_form_is_limited_to_the_operators_systems(client, web, tmp_path):
    ServiceTestClient(tmp_path, "other").register()
    operator = web.sign_in("operator", [client.name])
    assert operator.post("/operations", data={"system": "other", "period": "2025-01"}).status_code == 403
    assert count_rows("runs") == 0


def test_revision_shows_changed_verdicts_and_only_it_can_be_signed_off(client, web, page):
    first_id = run_month(client, "2025-01", "pass").manifest.run
    sign_in(page, web.create_link("reviewer"))
    page.goto(f"{web.url}/reports/{first_id}")
    second_id = run_month(client, "2025-01", "fail", disadvantaged="m", first_number=400, group_size=600).manifest.run
    page.get_by_label("I have read this report").check()
    submit_form(page, "Sign off")
    assert "superseded" in get_text(page, "[role=alert]")
    open_link(page, f"Go to run {second_id}")
    assert "1,200 more decisions arrived" in get_text(page)
    assert "Adverse impact ratio men Pass Fail" in get_text(page, "#changes")
    assert_page_is_accessible(page)

    reviewer, digest = web.sign_in("reviewer"), get_report(second_id).digest
    for form, status in (({"digest": digest}, 422), ({"is_confirmed": "true"}, 409)):
        assert reviewer.post(f"/reports/{second_id}/sign-offs", data=form).status_code == status
    assert list_sign_offs(first_id) == list_sign_offs(second_id) == []


def test_notice_with_a_protected_reason_needs_confirmation(web, page, tmp_path):
    _, records = register_loan_system(tmp_path)
    youngest = min((record for record in records if record["result"] == "no"), key=lambda record: record["age"])
    sign_in(page, web.create_link("underwriter"))
    page.get_by_label("Decision id").fill(youngest["id"])
    submit_form(page, "Look up")
    submit_form(page, "Score again")
    assert "is logged as no" in get_text(page)  # no value counts as changed by its way through the form
    submit_form(page, "Prepare the notice")
    assert "include a protected attribute: age" in get_text(page, "[role=alert]")
    assert page.locator(".notice-text").count() == 0
    assert_page_is_accessible(page)
    page.get_by_label("Write it with the protected attribute").check()
    submit_form(page, "Update")
    assert "Ada Lovelace" in get_text(page, ".notice-text")


def test_report_of_the_released_version_has_its_pages(service):
    restore_released_database()
    migrate_database()
    with run_web_server() as web:
        operator = web.sign_in(ALL_ROLES)
        finding_paths = [f"/findings/{finding.id}" for finding in list_findings()]
        for path in ("/", "/systems/loans", "/reports/2", "/reports/2/report.html", "/runs/2", *finding_paths):
            assert "February 2025" in operator.get(path).raise_for_status().text, path
        assert "Erase" in operator.get("/events").text


def test_portfolio_of_200_systems_takes_no_more_queries_than_one(client, web):
    run_month(client, "2025-01", "fail")
    viewer = web.sign_in("viewer")

    def fetch_portfolio():
        with patch.object(Cursor, "execute", autospec=True, side_effect=Cursor.execute) as execute:
            return viewer.get("/").text, execute.call_count

    _, expected_query_count = fetch_portfolio()
    execute_sql(COPY_SYSTEM_SQL)
    html, query_count = fetch_portfolio()
    assert (html.count('class="row-title"'), html.count("<rect")) == (200, 199 * 12 + 1)
    assert 0 < query_count <= expected_query_count
