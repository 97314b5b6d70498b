"""Builds the context that the checks see."""

from lookback.analysis import AuditContext
from lookback.disclosure.inheritance import exclude_and_plan
from lookback.disclosure.statutory import select_statutory_population
from lookback.period import Cadence


def prepare_context(context: AuditContext) -> AuditContext:
    """Return the context for the checks: without isolated subjects, and with its suppression plan set.

    Other periods that it loads are prepared in the same way. If nobody is excluded, `context` itself is updated, so
    that its cached scores serve later callers too.
    """
    schedule = context.system.schedule
    cadences = set(schedule.every if schedule else ())
    if context.period and context.period.cadence:
        cadences.add(context.period.cadence)  # a pooled period is published beside the audited one
    return _prepare_period(context, cadences)


def _prepare_period(context: AuditContext, cadences: set[Cadence]) -> AuditContext:
    prepared, _ = exclude_and_plan(context, cadences)
    prepared.unfiltered = context
    prepared.statutory = select_statutory_population(context, prepared)
    if load_period := prepared.load_period:
        prepared.load_period = lambda period: _prepare_period(load_period(period), cadences)
    return prepared
