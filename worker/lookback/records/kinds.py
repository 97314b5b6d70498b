"""The message kinds. Separate from `record_keys`, so that commands can use them without importing Arrow."""

from typing import Literal

Kind = Literal["decisions", "outcomes"]
KINDS: tuple[Kind, ...] = ("decisions", "outcomes")
