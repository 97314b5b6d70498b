"""Handles the call budget of remote models, and marks the measures that depend on them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from lookback.analysis.context import AuditContext
from lookback.analysis.output import CheckOutput, RawItem, RawMeasure
from lookback.errors import InputError
from lookback.models.base import CallBudgetError


def guard_model_measures(context: AuditContext, output: Iterable[RawItem], fallback: RawMeasure) -> CheckOutput:
    """Yield `output`, marking measures from a remote model as not recomputable.

    If the call budget runs out, yield `fallback` as not assessed in place of the remaining items.
    """
    is_key_used = False
    try:
        for item in output:
            if isinstance(item, RawMeasure):
                is_key_used |= item.key == fallback.key
                if any(context.models[name].is_remote for name in item.models):
                    item.detail.recomputable = False
            yield item
    except CallBudgetError as error:
        yield replace(fallback, scenario="further figures" if is_key_used else fallback.scenario, missing=str(error))


@contextmanager
def require_call_budget() -> Iterator[None]:
    """Turn an exhausted call budget into an `InputError`. An audit can continue without it; an explanation cannot."""
    try:
        yield
    except CallBudgetError as error:
        raise InputError(f"The endpoint's call budget is exhausted. Supply {error}.") from None
