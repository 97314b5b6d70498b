"""An invalid key of a system file is rejected with a message that names it."""

import pytest

from lookback.config.bundle import Bundle, parse_system
from lookback.config.logo import get_logo_media_type
from lookback.errors import InputError

DECISION = 'decision = { field = "result", favourable = ["yes"] }\n'
FEATURES = 'features = { age.type = "number", job.type = "category" }\n'
MODEL = f'{FEATURES}[models.v1]\nfile = "a.onnx"\n'
ENDPOINT = f'{FEATURES}[models.v1]\nurl = "https://models.example.com/invocations"\n'
NOTICE = """[notice]
creditor = { name = "Bank", address = "1 Main Street" }
federal_agency = { name = "Agency", address = "2 Main Street" }
action = "Declined."
other_source = false
"""
AGENCY = '{ name = "Bureau", address = "3 Main Street", telephone = "555", code = "a" }'
CREDIT_SCORE = 'credit_score = { field = "s", date_field = "d", factor_fields = "f", range = [300, 850] }\n'
STAGE = '{ name = "screen", field = "screen", favourable = "pass", unfavourable = "fail" }'
REACHED_STAGE = '{ name = "screen", field = "furthest", reached = "applied" }'
STAGE_LOG = 'log = { stage = "stage", subject = "person" }\n'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('title = "FILL IN"', 'is a draft. Replace "FILL IN" in title'),
        ('log.id = ["Loan Id", "loan_id"]', "log.id: expected a field or a non-empty list of distinct fields"),
        ('log = { count = "n", weight = "w" }', "log: count and weight are mutually exclusive"),
        ('log.missing = [""]', "log.missing.0: expected a non-empty scalar"),
        ('log.reason_codes.R1 = "age"', "log.reason_codes: 'age' is not in [features]"),
        ('score = { field = "p", favourable = "0.5" }', "score.favourable: '0.5' is not a cut-off"),
        ('score = { field = "p", borderline = [2, 1] }', "score: borderline must be [minimum, maximum], got [2, 1]"),
        ('schedule = { every = "day", grace = "1w" }', "schedule.grace: '1w' is not a duration"),
        ('schedule = { every = "day", recipients = "ann" }', "schedule.recipients.0: 'ann' is not an email address"),
        ('retention.maximum = "23h"', "retention: maximum must be at least a day, got 23h"),
        ('retention = { minimum = "3d", maximum = "2d" }', "retention: maximum (2d) is shorter than minimum (3d)"),
        ('features.a = { type = "category", error = 0.1 }', 'features.a: type = "category" does not support error'),
        ('features.a = { type = "number", recourse = [1] }', 'features.a: recourse must be "up", "down" or "any"'),
        ('features.a = { type = "number", range = [1, 1] }', "features.a: range must be [minimum, maximum]"),
        ('features.a = { type = "number", one_hot = "a" }', "features.a.one_hot: 'a' is a feature"),
        (f"{FEATURES}scenarios.s.job.factor = 2", "scenarios.s: 'job' has type = \"category\""),
        ('protected.sex.labels = { f = " " }', "protected.sex.labels: the label of 'f' is empty"),
        ('protected.sex.labels = { f = "A", F = "B" }', "protected.sex.labels: each value must have one label"),
        ('protected.age = { bins = [62], date_format = "%d" }', "protected.age.date_format: '%d' cannot represent"),
        ("protected.age = { bins = [62], groups.a = 1 }", "protected.age: bins and groups are mutually exclusive"),
        ('protected.age.unit = "days"', "protected.age: unit and date_format require bins"),
        ("protected.age.bins = [62, 25]", "protected.age: bins must be strictly increasing, got [62, 25]"),
        (
            'protected.sex = { estimate = "first_name", first_name = "n", labels.male = "Female" }',
            "protected.sex: labels must give each group a distinct label",
        ),
        ("[models.v1]", "models.v1: exactly one of file and url is required"),
        (f"{MODEL}encode.job = {{ one_hot = 1, codes = 1 }}", "encode.job: one_hot and codes are mutually exclusive"),
        (f'{MODEL}encode.job.codes = ["a", "A"]', "models.v1.encode.job: codes must not contain duplicates"),
        (f'{ENDPOINT}timeout = "0s"', "models.v1: timeout must be at least 1s"),
        (f'{ENDPOINT}encode.job.codes = ["a"]', "models.v1: encode.job: one_hot and codes only go with file"),
        (f"{NOTICE}reporting_agencies = []\n{CREDIT_SCORE}", "require an entry in reporting_agencies"),
        (f"{NOTICE}reporting_agencies = [{AGENCY}, {AGENCY}]\n{CREDIT_SCORE}", "credit_score.provider is required"),
        (
            f"{NOTICE}reporting_agencies = [{AGENCY}]\n{CREDIT_SCORE.replace('300', '850')}",
            "notice.credit_score: range must be [minimum, maximum]",
        ),
        (
            f'{NOTICE}reporting_agencies = [{AGENCY}, {AGENCY}]\nreporting_agency_field = "bureau"',
            "notice: reporting_agency_field requires a distinct code",
        ),
        (f'{FEATURES}{NOTICE}reporting_agencies = []\nreasons.ages = "Age"', "notice.reasons: 'ages' is not in"),
        ('ranking = { query = "q", rank = "r", top = [3, 3] }', "ranking: top must have distinct values"),
        (STAGE_LOG, "log.stage requires a [[stages]] table for each stage"),
        (f"{STAGE_LOG}stages = [{STAGE}]", "stages[0] ('screen'): with log.stage, declare field"),
        (
            'log = { stage = "stage", subject = "person", count = "n" }\nstages = [{ name = "screen" }]',
            "log.stage and log.count are mutually exclusive",
        ),
        (f"stages = [{STAGE}, {STAGE.replace('screen', 'offer', 1)}]", "each stage must have its own field"),
        (f'stages = [{REACHED_STAGE}, {{ name = "offer" }}]', "stages[1] ('offer') requires reached"),
        (
            f'stages = [{REACHED_STAGE}, {{ name = "offer", field = "other", reached = "offered" }}]',
            "field must name the one field of the furthest stage",
        ),
    ],
    ids=lambda text: text[-40:],
)
def test_invalid_key_is_named(text, expected):
    with pytest.raises(InputError) as error_info:
        parse_system(f'name = "test"\n{DECISION}{text}')
    assert expected in str(error_info.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "at least one of the tables"),
        ('score.field = "p"', "score.favourable, such as"),
        (f"stages = [{REACHED_STAGE}]", "at least two stages are required"),
        (f'decision = {{ field = "result", order = [0, 1] }}\nstages = [{STAGE}]', "decision.order and"),
    ],
)
def test_missing_or_ambiguous_decision_is_rejected(text, expected):
    with pytest.raises(InputError, match=expected):
        parse_system(f'name = "test"\n{text}')


def test_log_in_place_of_system_file_suggests_init(tmp_path):
    with pytest.raises(InputError, match="To draft one, run: lookback init"):
        Bundle.load(tmp_path / "decisions.csv")


def test_corrupt_logo_is_rejected():
    with pytest.raises(InputError, match=r"report\.logo: logo\.png cannot be read as an image"):
        get_logo_media_type("logo.png", b"text")
