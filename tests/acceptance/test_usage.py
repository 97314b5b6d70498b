"""`lookback --help`, `lookback --version`, and options that do not go together."""

import subprocess
import sys
import tomllib

import pytest
import typer
from typer.testing import CliRunner

from lookback import cli
from lookback.errors import InputError
from tests.support.common import ROOT


def test_version_is_that_of_the_project_and_needs_no_numeric_library():
    arguments = [sys.executable, "-X", "importtime", "-m", "lookback", "--version"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert process.stdout == f"lookback {tomllib.loads((ROOT / 'pyproject.toml').read_text())['project']['version']}\n"
    assert not {"numpy", "pydantic", "sqlalchemy"} & set(process.stderr.split())


def test_help_lists_every_command_once_with_its_whole_summary():
    output = CliRunner().invoke(cli.app, ["--help"]).output
    names = [
        line.split()[0]
        for line in output.partition("Audit and explain:")[2].splitlines()
        if line[:3].strip() and line[0] == " "
    ]
    assert sorted(names) == sorted(typer.main.get_command(cli.app).commands)
    assert "..." not in output.partition("\n")[2]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("demo --port 8000", "--port requires --web"),
        ("explain credit A1 --confirm-protected", "require --notice"),
        ("explain credit A1 age=30 --notice letter.pdf", "--notice requires a logged decision"),
        ("push credit", "Give files, directories or -"),
        ("push credit a b --query select", "--query takes one database URL, got 2"),
        ("rejects --retry", "--retry requires a system name"),
        ("run credit --period 2026 --where a=1 --where a=2", "--where takes one value for each field"),
        ("sign-off 1 --out signed.pdf", "--out requires a signing certificate"),
        ("workbench credit --log decisions.csv --out page.html", "--log requires a system file"),
    ],
)
def test_conflicting_options_are_rejected(line, expected):
    with pytest.raises(InputError, match=expected):
        CliRunner().invoke(cli.app, line.split(), catch_exceptions=False)
