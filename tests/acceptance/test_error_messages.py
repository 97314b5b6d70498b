"""Each invalid input raises one error that names the file, the field, a value and the fix."""

import os
import threading

import pytest

import lookback
from lookback.errors import InputError
from lookback.records.decision_log import DecisionLog
from lookback.redis_queue import RecordQueue
from lookback.services.ingestion.push import push_files
from lookback.services.systems.registration import register_system
from tests.support.common import copy_example, get_public_data, run_checks, run_cli, write_system_file
from tests.support.records import (
    NAMES,
    ROWS,
    SYSTEM,
    assert_matches_sample,
    format_csv,
    make_system,
    select_period,
    write_file,
)
from tests.support.service import invoke_command

CSV, TOML = format_csv(), SYSTEM.format(log="")


def run_file_audit(directory, toml=TOML, logs=(CSV,), outcomes=None, **options):
    paths = [write_file(directory, text, f"log{number}.csv") for number, text in enumerate(logs, 1)]
    outcomes_path = outcomes and write_file(directory, outcomes, "late.csv")
    return lookback.audit(write_system_file(directory, toml), paths, outcomes=outcomes_path, **options)


def replace_in_toml(old, new):
    assert old in TOML
    return {"toml": TOML.replace(old, new)}


INVALID_INPUTS = {
    r"log1.csv has no field 'resutl', which decision.field names. Did you mean 'result'": replace_in_toml(
        '"result"', '"resutl"'
    ),
    r"log2.csv has no field 'region'": {"logs": [CSV, CSV.replace("region", "canton")]},
    r"no field 'repayd', which outcome.field names. Did you mean 'repaid'": replace_in_toml('"repaid"', '"repayd"'),
    r"log1.csv: 'result' is never 'granted'.*'approved' \(2\).*decision.unfavourable": replace_in_toml(
        '"approved"', '"granted"'
    ),
    r"'repaid' is never '1'.*'true' \(1\)": replace_in_toml("[true]", "[1]"),
    r"'result' has several values besides decision.favourable.*'withdrawn' \(1\).*decision.ignore": replace_in_toml(
        'unfavourable = ["declined"]\nignore = ["withdrawn"]', ""
    ),
    r"'repaid' has several values besides outcome.favourable.*outcome.pending": {
        **replace_in_toml("unfavourable = [false]", ""),
        "outcomes": "application_no,closed_at,repaid\n9,2027-01-01,open\n",
    },
    r"late.csv: 'application_no' has '7' where the log has '007'": {
        "outcomes": "application_no,closed_at,repaid\n7,2027-01-01,true\n9,2027-01-01,true\n"
    },
    r"'region'.*not a number in 2 of 2.*'Zürich'.*\"category\"": replace_in_toml('"category"', '"number"'),
    r"never 'Zürrich'.*Did you mean 'Zürich'": {"toml": TOML + 'region = { reference = "Zürrich" }'},
    r"never 'west' or 'W'": {"toml": TOML + 'region = { groups = { west = ["W"] } }'},
    r"'11/01/2026 09:00:00'. Set log.time_format to \"%m/%d/%Y %H:%M:%S\"": {
        "logs": [format_csv([NAMES, *([r[0], f"11/{r[1][8:10]}/2026{r[1][10:]}", *r[2:]] for r in ROWS)])]
    },
    r"'11/13/2026', with day and month swapped": {
        "toml": SYSTEM.format(log='time_format = "%d/%m/%Y"'),
        "logs": [format_csv([NAMES, *([n, f"11/{n}/2026", *ROWS[0][2:]] for n in range(1, 14))])],
    },
    r"'application_no'.*empty in 4 of 4": {"logs": [format_csv([NAMES, *(["", *row[1:]] for row in ROWS)])]},
    r"late.csv has no field 'repaid'": {"outcomes": "application_no,closed_at,status\n007,2027-01-01,true\n"},
    r"late.csv: no 'application_no' is one of the log's.*'7'.*'007'": {
        "outcomes": "application_no,closed_at,repaid\n7,2027-01-01,true\n"
    },
    r"'region' is never 'Bern', which --where names. Its values are 'Zürich'": {"where": {"region": "Bern"}},
    r"no field 'regoin', which --where regoin names. Did you mean": {"where": {"regoin": "NA"}},
    r"No record has region=NA and age=24": {"where": {"region": "NA", "age": "24"}},
    r"No decision is in 2025. The records are of 2026-11-01..2026-11-30": {"period": "2025", "allow_empty": False},
    r"impact_ratoi": {"toml": TOML + "[policy]\nimpact_ratoi = 0.8", "logs": [b"\xff"]},  # before the log is read
}


@pytest.mark.parametrize("message", INVALID_INPUTS, ids=range(len(INVALID_INPUTS)))
def test_invalid_input_raises_specific_error(tmp_path, message):
    with pytest.raises(InputError, match=message):
        run_file_audit(tmp_path, **INVALID_INPUTS[message])


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("loan_amont,debt\n1,2\n", "reference old.csv has no field 'loan_amount'.*'loan_amont'"),
        ("a,b\n1,2\n", "reference old.csv has no field"),
        ("debt,region\nlow,NA\n", "reference old.csv: 'debt'.*'low'"),
        ("debt,region\n", "no records"),
    ],
)
def test_reference_may_omit_fields_but_is_validated(tmp_path, reference, message):
    toml = f'reference = "old.csv"\n{TOML}'
    write_file(tmp_path, "Loan Amount\n1\n", "old.csv")
    assert run_file_audit(tmp_path, toml).counts.audited == 3
    write_file(tmp_path, reference, "old.csv")
    with pytest.raises(InputError, match=message):
        run_file_audit(tmp_path, toml)


def test_reference_with_several_undeclared_decision_values_raises(tmp_path):
    write_file(tmp_path, "debt,result\n1,approved\n2,declined\n3,lapsed\n", "old.csv")
    with pytest.raises(InputError, match=r"reference old.csv: 'result' has several values"):
        run_file_audit(tmp_path, 'reference = "old.csv"\n' + TOML.replace('unfavourable = ["declined"]', ""))


def test_log_without_favourable_decisions_is_audited(tmp_path):
    all_declined = CSV.replace("approved", "declined")
    assert run_file_audit(tmp_path, logs=[all_declined]).counts.audited == 3
    assert run_file_audit(tmp_path, TOML.replace('unfavourable = ["declined"]', ""), [all_declined]).counts.audited == 3
    assert run_file_audit(tmp_path, logs=[all_declined, CSV.replace("007", "1")]).counts.audited == 4


@pytest.mark.parametrize(
    ("name", "correct_cutoff", "inverted_cutoff"), [("compas", "<= 4", "> 4"), ("german", "> 0.5", "<= 0.5")]
)
def test_inverted_cutoff_raises_unless_check_is_disabled(tmp_path, name, correct_cutoff, inverted_cutoff):
    path, log = copy_example(name, tmp_path, lambda text: text.replace(f'"{correct_cutoff}"', f'"{inverted_cutoff}"'))
    with pytest.raises(InputError, match=f'wrong way.*Write "{correct_cutoff}"'):
        run_checks([], path, log)
    path.write_text(path.read_text().replace("[score]", "[score]\ncheck_direction = false"))
    assert run_checks([], path, log).counts.audited


def test_cutoff_on_different_scale_raises(tmp_path):
    path = write_system_file(tmp_path, 'name = "a"\n[score]\nfield = "p_good"\nfavourable = "> 50"')
    log = get_public_data("german/decisions.csv")
    with pytest.raises(InputError, match="another scale than 'p_good'"):
        run_checks([], path, log)


def test_audit_command_prints_excluded_record_counts(tmp_path):
    log = write_file(tmp_path, CSV + "10,someday,approved,1,2,NA,30,\n11,2026-11-02,maybe,1,2,NA,30,\n")
    path = write_system_file(tmp_path, TOML)
    assert "lookback init" in run_cli("audit", log, log, "--out", tmp_path, status=2).stderr
    process = run_cli("audit", path, log, "--out", tmp_path)
    assert not process.stderr
    assert "Rejected: 1 (a decision" in process.stdout
    assert "In no period: 1" in process.stdout


def read_queued_decisions():
    return select_period(
        DecisionLog.from_batches(make_system(), [RecordQueue("loans", "decisions").claim_batch().messages])
    )


@pytest.mark.parametrize(
    "invalid_content", [CSV.replace("decided_at", "when"), CSV.encode("cp1252"), CSV.replace("2026-11-", "?")]
)
def test_push_sends_nothing_unless_every_file_is_valid(service, tmp_path, invalid_content):
    register_system(write_system_file(tmp_path, TOML))
    valid_path = write_file(tmp_path, CSV)
    with pytest.raises(InputError, match=r"bad\.csv"):
        push_files("loans", [valid_path, write_file(tmp_path, invalid_content, "bad.csv")], "decisions")
    assert RecordQueue("loans", "decisions").get_length() == 0
    assert push_files("loans", [valid_path], "decisions") == 4
    assert_matches_sample(read_queued_decisions())


def test_push_reads_a_pipe(service, tmp_path):
    register_system(write_system_file(tmp_path, TOML))
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CSV.encode()], daemon=True).start()
    assert push_files("loans", [pipe], "decisions") == 4
    assert_matches_sample(read_queued_decisions())


@pytest.mark.parametrize("setting", ["LOOKBACK_REDIS_URL", "LOOKBACK_DATABASE_URL"])
def test_unreachable_server_error_names_setting(service, tmp_path, monkeypatch, setting):
    register_system(write_system_file(tmp_path, TOML))
    unreachable_url = f"unix://{tmp_path}/missing" if "REDIS" in setting else f"postgresql:///lookback?host={tmp_path}"
    monkeypatch.setenv(setting, unreachable_url)
    assert setting in run_cli("push", "loans", write_file(tmp_path, CSV), status=1).stderr


@pytest.mark.usefixtures("blank_pdf_renderer")
def test_audit_without_decisions_does_not_print_no_findings(tmp_path):
    toml = 'name = "few"\n[decision]\nfield = "result"\nfavourable = ["yes"]\nunfavourable = ["no"]\nignore = ["left"]'
    stdout = invoke_command(
        "audit",
        write_system_file(tmp_path, toml),
        write_file(tmp_path, "n,result\n1,left\n", "log.csv"),
        "--out",
        tmp_path,
    )
    assert "No decisions to audit." in stdout
    assert "No findings" not in stdout
