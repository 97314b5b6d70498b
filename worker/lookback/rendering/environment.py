"""The Jinja environment of reports/templates."""

from functools import cache
from importlib.resources import files

import jinja2

from lookback import formatting


@cache
def get_template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(files("lookback").joinpath("reports", "templates"))),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(formatting.FILTERS)
    return environment


def render_template(template_name: str, view: object, **options: object) -> str:
    """Render a template with the variables `view` and `options`, and apply `sanitize_unicode` to the output."""
    return formatting.sanitize_unicode(
        get_template_environment().get_template(template_name).render(options, view=view)
    )
