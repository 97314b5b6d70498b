"""Loading of what rendering needs, ahead of the first report."""

from importlib import import_module
from pkgutil import walk_packages

from lookback.rendering import sections
from lookback.rendering.environment import get_template_environment, render_template
from lookback.rendering.pdf import render_pdf

_REPORT_TEMPLATE_PREFIXES = ("report", "components", "status", "screen", "pages", "sections/")


def load_renderer() -> None:
    """Import WeasyPrint and the sections, and compile the report's templates. The process stays safe to fork."""
    import_module("weasyprint")
    import_module("lookback.rendering.document")
    for module in walk_packages(sections.__path__, f"{sections.__name__}."):
        import_module(module.name)
    environment = get_template_environment()
    for name in environment.list_templates(filter_func=lambda name: name.startswith(_REPORT_TEMPLATE_PREFIXES)):
        environment.get_template(name)


def match_fonts() -> None:
    """Fill this thread's font caches, and parse the stylesheet. Pango starts threads, so do not fork afterwards."""
    render_pdf(render_template("font_sample.html", None), {})
