"""Parsing and validation of the system file, the TOML configuration of one audited system."""

from lookback.config.bundle import Bundle
from lookback.config.system import System

__all__ = ["Bundle", "System"]
