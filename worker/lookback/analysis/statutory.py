"""The attributes and categories whose tables New York City's Local Law 144 prescribes."""

import re

from lookback.analysis.categories import CategoricalColumn, count_by_category
from lookback.analysis.context import AuditContext
from lookback.config import System
from lookback.value_labels import find_label

# The law requires these categories however small they are. Any other rare value may be free text that identifies a
# subject, so it is pooled.
_EEO_CATEGORY_PATTERN = re.compile(
    r"(?!\W*other(\W+races)?\W*$)"
    r"(\W*\b(m|f|(fe)?male|(wo)?m[ae]n|hispanic|latin[oax]|white|caucasian|black|african|american|native|hawaiian|other"
    r"|pacific|islander|nho?pi|asian|indian|alaskan?|ai\W?an|two|more|races|multi\W?racial|or|not|non)\b)+\W*"
)
_SEX_NAMES = ("sex", "gender", "sexgender", "sexorgender")
_RACE_NAMES = ("raceethnicity", "raceorethnicity", "raceandethnicity", "race", "ethnicity", "ethnic", "ethnicorigin")
_QUALIFIER_PATTERN = re.compile(r"^(applicant|candidate|employee|derived|selfreported|eeo)+|(code|category|group)$")


def has_statutory_tables(system: System) -> bool:
    return "nyc-local-law-144" in system.frameworks and len(find_statutory_attributes(system)) == 2


def find_statutory_attributes(system: System) -> list[str]:
    """Return the names of the sex and of the race attribute, as far as they are declared or named as such."""
    matches = (
        system.fairness.sex_attribute or _find_attribute(system, _SEX_NAMES),
        system.fairness.race_attribute or _find_attribute(system, _RACE_NAMES),
    )
    return list(dict.fromkeys(name for name in matches if name))


def _find_attribute(system: System, names: tuple[str, ...]) -> str | None:
    """Return the attribute whose whole name, apart from qualifiers, is the earliest of `names`."""
    bare_names = {
        attribute: _QUALIFIER_PATTERN.sub("", re.sub("[^a-z]", "", attribute.lower())) for attribute in system.protected
    }
    return next((attribute for name in names for attribute in bare_names if bare_names[attribute] == name), None)


def list_statutory_categories(context: AuditContext, attribute: str) -> list[str]:
    """Return the categories of `attribute` that are tabulated at any size.

    They are the law's. If the log has its own names for those, the ones under `groups` are taken for them.
    """
    names = count_by_category(context, CategoricalColumn("groups", attribute)).index
    spec = context.system.protected[attribute]
    eeo_names = [
        name for name in names if _EEO_CATEGORY_PATTERN.fullmatch((find_label(spec.labels, name) or name).lower())
    ]
    return eeo_names if len(eeo_names) > 1 else list(dict.fromkeys([*eeo_names, *spec.groups]))
