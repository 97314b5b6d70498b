"""Compares overrides, withdrawals and unusable records between groups. See docs/methods/segments-and-process.md."""
