"""Rendering of the text templates in metric definitions."""

from functools import cache

import jinja2

from lookback import formatting
from lookback.config import System
from lookback.results import Measure
from lookback.value_labels import ValueLabeller

_TEXT_ENVIRONMENT = jinja2.Environment(undefined=jinja2.StrictUndefined)  # plain text; HTML templates escape it
_TEXT_ENVIRONMENT.filters.update(formatting.FILTERS)


@cache
def _compile_template(source: str) -> jinja2.Template:
    return _TEXT_ENVIRONMENT.from_string(source)


def render_metric_template(source: str, measure: Measure, system: System) -> str:
    """Return the template `source` rendered for `measure`, with each run of whitespace collapsed to one space."""
    feature_label = system.get_feature_label(measure.feature) if measure.feature else None
    labelled_measure = ValueLabeller.from_system(system).apply(measure)
    return " ".join(_compile_template(source).render(m=labelled_measure, feature=feature_label).split())
