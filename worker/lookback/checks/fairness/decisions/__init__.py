"""Compares the rates of decisions between groups: overall, by class, stage, rank and segment, and over months."""
