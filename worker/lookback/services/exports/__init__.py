"""Outputs that identify people: the export of a run, the evidence pack and the per-decision file."""
