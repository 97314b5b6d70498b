"""An SMTP server on loopback that stores the messages it receives in memory."""

from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Any, Self

from aiosmtpd.controller import Controller

from lookback.local.processes import find_free_port
from lookback.settings import SMTP_OAUTH_VARIABLES


class MailSink:
    """A context manager that runs the server. `settings` has the environment variables that point to it."""

    def __init__(self, port: int | None = None) -> None:
        self.port = port or find_free_port()
        self.messages: list[EmailMessage] = []
        self.settings = {
            "LOOKBACK_SMTP_URL": f"smtp://127.0.0.1:{self.port}",
            "LOOKBACK_MAIL_FROM": "lookback@example.com",
            **dict.fromkeys(SMTP_OAUTH_VARIABLES, ""),  # the sink has no login
        }

    async def handle_DATA(self, server: Any, session: Any, envelope: Any) -> str:  # noqa: N802
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    def __enter__(self) -> Self:
        self._controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="localhost", ready_timeout=60
        )
        self._controller.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._controller.stop()
