"""The HTTP client of a prediction endpoint: its credentials, call budget and retries."""

import ssl
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import httpx
import msgspec

from lookback.config.models import ModelSpec
from lookback.errors import InputError, ServiceError
from lookback.models.base import CallBudgetError
from lookback.settings import get_settings

TOKENS_ENV_VAR = "LOOKBACK_MODEL_TOKENS"
RETRY_DELAYS_SECONDS = (0.5, 2.0, 8.0)
ROW_REJECTION_STATUS_CODES = (400, 422)
_MAX_CONCURRENT_REQUESTS = 8
_RETRYABLE_STATUS_CODES = (408, 429, 500, 502, 503, 504)
_MAX_RESPONSE_BYTES_PER_ROW = 4096


class Request(NamedTuple):
    url: httpx.URL  # on the host and port of the client's `url`, since it is sent with their token
    content: bytes | None  # None for a GET request
    row_count: int
    rejection_statuses: tuple[int, ...] = ROW_REJECTION_STATUS_CODES  # returned, and neither retried nor raised


class Response(NamedTuple):
    """A success or a row rejection. `body` may contain record values, so it is shown only for synthetic rows."""

    status: int
    body: bytes

    def parse_error_message(self, key: str) -> str:
        """Return the cause from the field `key`, without the row and schema that MLflow puts before it."""
        try:
            message = str(msgspec.json.decode(self.body, type=dict[str, Any]).get(key, ""))
        except msgspec.DecodeError:
            message = ""
        return " ".join(message.rpartition("Error: ")[2].split())[:400] or "the response has no error message."


class _TransientError(NamedTuple):
    """A retryable failure."""

    reason: str


class _CallCounter(threading.local):
    """Threads that share a model each have a budget of their own."""

    count = 0


class EndpointClient:
    def __init__(self, name: str, spec: ModelSpec) -> None:
        self._name, self._spec = name, spec
        self._calls, self.concurrency = _CallCounter(), _MAX_CONCURRENT_REQUESTS
        try:
            self.url = httpx.URL(self._spec.url or "")
        except httpx.InvalidURL as error:
            raise InputError(f"models.{name}.url is invalid: {error}") from None
        token = _get_token(self.url)
        self._client = httpx.Client(
            headers={"Content-Type": "application/json", "Accept-Encoding": "identity"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=self._spec.timeout.total_seconds(),
            verify=ssl.create_default_context(),
            follow_redirects=False,
            trust_env=False,  # proxy variables or .netrc could send records or credentials to an undeclared host
        )
        weakref.finalize(self, self._client.close)

    def reset_call_budget(self) -> None:
        self._calls.count = 0

    def check_call_budget(self, call_count: int) -> None:
        if self._calls.count + call_count > self._spec.max_calls:
            raise CallBudgetError(f"a larger max_calls for the model {self._name}")

    def _consume_call_budget(self, call_count: int) -> None:
        self.check_call_budget(call_count)
        self._calls.count += call_count

    def send_requests(self, requests: list[Request]) -> list[Response]:
        """Send first attempts concurrently and retries sequentially, so that the call count is deterministic."""
        if not requests:
            return []
        self._consume_call_budget(len(requests))
        with ThreadPoolExecutor(len(requests)) as pool:
            attempts = list(pool.map(self._attempt_request, requests))
        return [self._retry_request(request, attempt) for request, attempt in zip(requests, attempts, strict=True)]

    def _retry_request(self, request: Request, response: Response | _TransientError) -> Response:
        remaining_delays = list(RETRY_DELAYS_SECONDS)
        while isinstance(response, _TransientError):
            if not remaining_delays:
                raise ServiceError(
                    f"models.{self._name}: {request.url} failed after {len(RETRY_DELAYS_SECONDS) + 1} attempts. "
                    f"Last error: {response.reason}."
                )
            self.concurrency = 1  # concurrent requests may have caused the failure
            self._consume_call_budget(1)
            time.sleep(remaining_delays.pop(0))
            response = self._attempt_request(request)
        return response

    def _attempt_request(self, request: Request) -> Response | _TransientError:
        try:
            response = self._send_request(request)
        except httpx.RequestError as error:
            return _TransientError(str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__)
        if response.status == httpx.codes.OK or response.status in request.rejection_statuses:
            return response
        if response.status in _RETRYABLE_STATUS_CODES:
            return _TransientError(f"HTTP {response.status}")
        raise InputError(
            f"models.{self._name}: {request.url} returned HTTP {response.status}. "
            f"{self._get_status_hint(response.status)}"
        )

    def _send_request(self, request: Request) -> Response:
        # The httpx timeout applies to each read, so a slowly streamed response needs a separate deadline.
        deadline = time.monotonic() + self._spec.timeout.total_seconds()
        body = bytearray()
        method = "GET" if request.content is None else "POST"
        with self._client.stream(method, request.url, content=request.content) as response:
            for chunk in response.iter_raw():
                body += chunk
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("The response exceeded the deadline.")
                if len(body) > (request.row_count + 256) * _MAX_RESPONSE_BYTES_PER_ROW:
                    break
        return Response(response.status_code, bytes(body))

    def _get_status_hint(self, status: int) -> str:
        if httpx.codes.is_redirect(status):
            return "Redirects are not followed. Set url to the redirect target."
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return f"Set {TOKENS_ENV_VAR} to {self.url.netloc.decode()}=TOKEN."
        if status == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return f"Set batch to less than {self._spec.batch}."
        if self._spec.is_open_inference:
            return "Check the name and the version of the model in url."
        return "MLflow serves predictions at /invocations, and KServe, Triton and MLServer at /v2/models/NAME/infer."


def _get_token(url: httpx.URL) -> str | None:
    """Return the token for the host and port of `url`. This binding stops a system file from sending it elsewhere."""
    for entry in get_settings().model_tokens:
        host, _, token = entry.partition("=")
        if not (token and token.isascii() and token.isprintable()):
            raise InputError(f"{TOKENS_ENV_VAR} must be a space-separated list of HOST=TOKEN or HOST:PORT=TOKEN.")
        if host.lower() in (url.netloc.decode(), f"{url.host}:{url.port or (443 if url.scheme == 'https' else 80)}"):
            return token
    return None
