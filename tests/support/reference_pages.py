"""Builders of the pages in docs/reference, from the descriptions in the code."""

import json
import re
from datetime import timedelta
from itertools import groupby
from zoneinfo import ZoneInfo

import typer
from pydantic import BaseModel

from lookback import cli
from lookback.config import System
from lookback.config.values import ConfigTable, format_duration
from lookback.results.metrics import load_metric_registry
from lookback.settings import VARIABLES_BY_SECTION

_GUIDES_BY_TABLE = {
    "schedule": "[Operations](../operations.md)",
    "retention": "[Retention and erasure](../retention.md)",
    "log": "[Files](../files.md) and [counts and weights](../methods/weights.md)",
    "stages": "[Stages and rankings](../methods/stages-and-rankings.md)",
    "ranking": "[Stages and rankings](../methods/stages-and-rankings.md)",
    "features.NAME": "[Codes and linked columns](../methods/codes-and-links.md)",
    "protected.NAME": "[Fairness](../methods/fairness.md) and [estimating groups](../estimating-groups.md)",
    "fairness": "[Adjusted gaps](../methods/adjusted-gaps.md)",
    "validation": "[Model validation](../model-validation.md)",
    "alternatives": "[Alternatives](../methods/alternatives.md)",
    "models.NAME": "[Models](../models.md)",
    "scenarios.NAME.NAME": "[Drift](../methods/drift.md)",
    "report": "[Frameworks](../frameworks.md)",
    "notice": "[Adverse-action notices](../notices.md)",
}
_CAPTIONS_BY_VARIANT = {"Protected": "A recorded attribute:", "EstimatedAttribute": "An estimated attribute:"}
_LIMIT_FORMATS = {"lower_is_better": "at most {}", "higher_is_better": "at least {}", "two_sided": "within ±{}"}


def _format_page(title, *blocks):
    notice = "<!-- Generated from the code by scripts/generate. Do not edit. -->"
    return "\n\n".join([f"# {title}", notice, *filter(None, blocks)]) + "\n"


def _format_table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if rows else ""


def _split_default(description, owner_name):
    """Return `description` without its final "Default: ..." sentence, and that default."""
    text, _, default = " ".join((description or "").split()).partition("Default: ")
    assert text, f"{owner_name} has no description"
    return text.strip(), default.removesuffix(".")


def _list_variants(schema):
    return [variant for variant in schema.get("anyOf", [schema]) if variant.get("type") != "null"]


def _format_type(schema):
    """Return the TOML type that the JSON Schema `schema` describes."""
    variants = _list_variants(schema)
    if len(variants) == 2 and variants[0].get("items") == variants[1]:
        return f"one or more: {_format_type(variants[1])}"
    if sorted(variant.get("type", "") for variant in variants) == ["boolean", "number", "string"]:
        return "value"
    if "anyOf" in schema:
        names = list(map(_format_type, variants))
        return "one or more: value" if names == ["list of value", "value"] else " or ".join(names)
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema.get("enum") or [schema["const"]])
    if "prefixItems" in schema:
        return "`[min, max]`"
    if "items" in schema:
        return f"list of {_format_type(schema['items'])}"
    if "additionalProperties" in schema:
        return f"table of {_format_type(schema['additionalProperties'])}"
    return "date" if schema.get("format") == "date" else schema["type"]


def _format_default(field):
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        return "required"
    if isinstance(default, timedelta | ZoneInfo):
        default = format_duration(default) if isinstance(default, timedelta) else default.key
    return "" if default in (None, [], {}) or isinstance(default, BaseModel) else f"`{json.dumps(default)}`"


def _find_tables(schema, path):
    """Yield the TOML header and the class name of each table that the key `path` can hold."""
    for variant in _list_variants(schema):
        if "$ref" in variant:
            yield f"[{path}]", variant["$ref"].rpartition("/")[2]
        elif "items" in variant:
            yield from ((f"[{header}]", name) for header, name in _find_tables(variant["items"], path))
        elif "additionalProperties" in variant:
            yield from _find_tables(variant["additionalProperties"], f"{path}.NAME")


def _iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield from (subclass, *_iter_subclasses(subclass))


def build_system_file_page():
    root_schema = System.model_json_schema()
    schemas = {"System": root_schema, **root_schema["$defs"]}
    classes = {table.__name__: table for table in _iter_subclasses(ConfigTable)}

    def format_keys(class_name, prefix):
        """Return the Markdown table of a class's scalar keys, followed by a section for each of its subtables."""
        rows, sections = [], []
        fields = classes[class_name].model_fields.items()
        for name, field in sorted(fields, key=lambda item: not item[1].is_required()):
            key = field.alias or name
            schema = schemas[class_name]["properties"][key]
            text, default = _split_default(field.description, prefix + key)
            if not (tables := list(_find_tables(schema, prefix + key))):
                is_duration = "timedelta" in str(field.annotation)
                type_name = "duration" if is_duration else _format_type(schema)
                rows.append([f"`{key}`", type_name, default or _format_default(field), text])
                continue
            header, path = tables[0][0], tables[0][0].strip("[]")
            guide = f" See {_GUIDES_BY_TABLE[path]}." if path in _GUIDES_BY_TABLE else ""
            sections += [f"{'###' if prefix else '##'} `{header}`", text + " Required." * field.is_required() + guide]
            for _, table_name in tables:
                sections += [_CAPTIONS_BY_VARIANT.get(table_name), *format_keys(table_name, f"{path}.")]
        return [_format_table(["Key", "Type", "Default", "Meaning"], rows), *sections]

    return _format_page(
        "System file reference",
        "Every key of [the system file](../system-file.md). A *value* is a logged value: a string, a number or a "
        "boolean.\n*One or more* is a list, or a single item without brackets. A *duration* is an integer and a unit: "
        "`s`, `m`, `h` or `d`.\nThe metrics that `policy` can limit are listed under [Metrics](metrics.md).",
        "## Top level",
        *format_keys("System", ""),
    )


def _format_parameter(parameter):
    if parameter.param_type_name == "argument":
        name = parameter.metavar + "..." * (parameter.nargs == -1)
        return name if parameter.required else f"[{name}]"
    value = "" if parameter.is_flag else parameter.metavar or "|".join(parameter.type_descriptor.choices)
    return f"{', '.join(parameter.opts)} {value}".strip()


def _format_command(command, path):
    """Return the section of `command`, or those of its subcommands."""
    if subcommands := getattr(command, "commands", None):
        return [block for name, child in subcommands.items() for block in _format_command(child, f"{path} {name}")]
    rows = []
    for parameter in command.params:
        text, default = _split_default(parameter.help, f"{path}: {parameter.name}")
        if parameter.default is not None and parameter.default is not False:
            default = f"`{parameter.default}`"
        rows.append([f"`{_format_parameter(parameter)}`", "required" if parameter.required else default, text])
    examples = re.sub(r"(?m)^  ", "", (command.epilog or "").partition(":\n")[2])
    return [
        f"### `{path}`",
        _split_default(command.help, path)[0],
        _format_table(["Argument or option", "Default", "Meaning"], rows),
        examples and f"```sh\n{examples}\n```",
    ]


def build_commands_page():
    commands = typer.main.get_command(cli.app).commands
    blocks = []
    for title, names in cli.COMMANDS_BY_SECTION.items():
        blocks += [f"## {title}", *(b for name in names for b in _format_command(commands[name], f"lookback {name}"))]
    return _format_page(
        "Command reference",
        "`lookback COMMAND --help` prints the same text, and `lookback --version` prints the version. `demo`, `init` "
        "and `audit`\nneed no service, nor do commands that are given a system file or `results.json` in place of a "
        "registered system or a run.\nThe others read the [settings](settings.md).",
        "The exit status is 0 on success, with or without findings; 1 on a failure; 2 on wrong usage or input; and 3 "
        "on findings,\nunder `--fail-on-findings`.",
        *blocks,
    )


def build_settings_page():
    blocks = []
    for title, variables in VARIABLES_BY_SECTION.items():
        rows = [[f"`{name}`", *reversed(_split_default(text, name))] for name, text in variables.items()]
        blocks += [f"## {title}", _format_table(["Variable", "Default", "Meaning"], rows)]
    return _format_page(
        "Settings",
        "Each process reads these environment variables once, when it starts, and exits on an invalid value. An empty "
        "variable counts\nas unset. A missing URL or sender is an error only where it is needed. "
        "[Operations](../operations.md), [Access](../access.md)\nand [Reviews](../reviews.md) show them in use.",
        *blocks,
        "Two standard variables also apply. `TMPDIR` holds an audit's temporary files, and should be a disk, not "
        "memory.\n`SSL_CERT_FILE` names a private certificate authority for outgoing TLS connections.",
    )


def build_metrics_page():
    blocks = []
    for check, entries in groupby(load_metric_registry().items(), key=lambda entry: entry[0][0]):
        rows = [[f"`{metric}`", rule.label, _format_limit(rule)] for (_, metric), rule in entries]
        blocks += [f"## `{check}`", _format_table(["Metric", "Label", "Default limit"], rows)]
    return _format_page(
        "Metrics",
        "The metrics of each check, by their ids in `results.json`. `[policy]` in [the system file](../system-file.md) "
        "sets the limit of\nany of them, with a percentage written as a proportion. A metric without a limit is only "
        "described. [Verdicts](../methods/verdicts.md)\nsays how a measure is compared with its limit.",
        *blocks,
    )


def _format_limit(rule):
    return "" if rule.limit is None else _LIMIT_FORMATS[rule.direction].format(f"{rule.limit:g}")
