"""The JSON Schemas and the reference pages are those of the code. Run as a module, this writes them."""

import json
import tomllib

import jsonschema
import pytest

from lookback.config import System
from lookback.results.schema import build_json_schema
from tests.support import reference_pages
from tests.support.common import ROOT

BUILDERS_BY_PATH = {
    "schemas/system.schema.json": lambda: json.dumps(System.model_json_schema(), indent=2) + "\n",
    "schemas/results.schema.json": lambda: json.dumps(build_json_schema(), indent=2) + "\n",
    "docs/reference/system-file.md": reference_pages.build_system_file_page,
    "docs/reference/commands.md": reference_pages.build_commands_page,
    "docs/reference/settings.md": reference_pages.build_settings_page,
    "docs/reference/metrics.md": reference_pages.build_metrics_page,
}


@pytest.mark.parametrize("path", BUILDERS_BY_PATH)
def test_generated_file_is_current(path):
    """A page's builder also fails for a key, command, option or variable that has no description."""
    assert (ROOT / path).read_text() == BUILDERS_BY_PATH[path](), "run scripts/generate"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads((ROOT / "schemas/system.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*/*.toml")), ids=lambda path: path.name)
def test_example_matches_the_schema(validator, path):
    as_json = json.loads(json.dumps(tomllib.loads(path.read_text()), default=str))
    validator.validate(as_json)


if __name__ == "__main__":
    for path, build_text in BUILDERS_BY_PATH.items():
        (ROOT / path).write_text(build_text())
