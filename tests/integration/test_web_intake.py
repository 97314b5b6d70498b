"""Intake over HTTP."""

import re

import pytest

from lookback.services.ingestion import ingest
from tests.support.service import connect_redis, count_rows, encode_records, make_decisions, set_redis_config

PATH = "/api/v1/systems/sample/decisions"
QUEUE_KEY = "lookback:sample:decisions"
FIRST = '{"id":"a",  "at":"2025-01-15", "amount":1.50, "note":"Zoë \\u00e9", "n":12345678901234567890123}'.encode()
SECOND = b'{\n  "id": "b",\n  "at": "2025-01-16", "tags": [{"x": 1e400}]\n}'
LENIENT = b'{"id": "c", "at": "2025-01-17", "amount": NaN}'


@pytest.fixture
def emitter(client, web):
    return web.connect_with_token("emitter", ["sample"])


def test_each_form_is_queued_as_sent_before_the_response(emitter):
    for body, expected_messages, malformed_count in [
        (FIRST, [FIRST], 0),
        (SECOND, [SECOND], 0),
        (b" [" + FIRST + b" ,\n" + SECOND + b"]\n", [FIRST, SECOND], 0),
        (FIRST + b"\r\n\n" + FIRST + b"\n", [FIRST, FIRST], 0),
        (b"\xef\xbb\xbf[" + FIRST + b"," + LENIENT + b"]", [FIRST, LENIENT], 0),
        (FIRST + b'\n{"id": "\xff\n' + LENIENT, [FIRST, b'{"id": "\xff', LENIENT], 1),
        (b"[7, " + FIRST + b"]", [b"7", FIRST], 1),
        (FIRST + b"\n[" + FIRST + b"]", [FIRST, FIRST], 0),
        (b"[]", [], 0),
    ]:
        connect_redis().delete(QUEUE_KEY)
        response = emitter.post(PATH, content=body)
        assert (response.status_code, response.json()) == (
            202,
            {"accepted": len(expected_messages), "malformed": malformed_count},
        )
        assert connect_redis().lrange(QUEUE_KEY, 0, -1) == expected_messages


def test_resent_records_and_outcomes_are_stored_once(emitter):
    for _ in range(2):
        emitter.post(PATH, json=make_decisions(30))
        emitter.post("/api/v1/systems/sample/outcomes", json={"id": "d1", "paid": 1})
    ingest.drain_queue("sample")
    assert (count_rows("records"), count_rows("outcomes"), count_rows("rejects")) == (30, 1, 0)


def test_outcomes_require_an_outcome_table(client, emitter):
    client.register(edit=lambda text: re.sub(r"\[outcome]\n(.+\n)+", "", text))
    response = emitter.post("/api/v1/systems/sample/outcomes", json={"id": "d1", "paid": 1})
    assert (response.status_code, "has no [outcome] table" in response.text) == (422, True)


def test_body_without_records_queues_nothing(emitter):
    for body in (b"", b" \n", b"id,at\n1,2", b"[1]", b"[" * 100_000, b"[" + b"{}," * 100_000 + b"{}]"):
        assert emitter.post(PATH, content=body).status_code == 422
    assert emitter.post(PATH, content=FIRST, headers={"Content-Encoding": "gzip"}).status_code == 415
    assert not connect_redis().exists(QUEUE_KEY)


def test_full_redis_asks_for_a_retry(emitter):
    body = b"\n".join(encode_records(make_decisions(10)))
    with set_redis_config("maxmemory", 1):
        response = emitter.post(PATH, content=body)
    assert (response.status_code, response.headers["retry-after"]) == (503, "5")
    assert "Redis has reached maxmemory" in response.json()["detail"]
    assert emitter.post(PATH, content=body).json()["accepted"] == connect_redis().llen(QUEUE_KEY) == 10


def test_redis_that_can_evict_is_refused(emitter):
    with set_redis_config("maxmemory", "1gb"), set_redis_config("maxmemory-policy", "allkeys-lru"):
        response = emitter.post(PATH, content=FIRST)
    assert (response.status_code, connect_redis().llen(QUEUE_KEY)) == (503, 0)
    assert "LOOKBACK_ALLOW_REDIS_DATA_LOSS" in response.json()["detail"]
