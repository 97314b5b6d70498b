"""The wheel contains every file of the package, including those behind its links to migrations/ and reports/."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.common import ROOT

PACKAGE_DIRECTORY = ROOT / "worker/lookback"


def build_distribution(target, project_directory, output_directory):
    arguments = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", output_directory]
    subprocess.run(arguments, cwd=project_directory, check=True, capture_output=True)
    [path] = output_directory.iterdir()
    return path


def read_package_files():
    paths = [
        Path(directory, name)
        for directory, _, names in os.walk(PACKAGE_DIRECTORY, followlinks=True)
        for name in names
        if "__pycache__" not in directory
    ]
    return {path.relative_to(PACKAGE_DIRECTORY.parent).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize("source", ["checkout", "sdist"])
def test_wheel_contains_exactly_the_files_of_the_package(tmp_path, source):
    project_directory = ROOT
    if source == "sdist":
        archive = build_distribution("sdist", ROOT, tmp_path / "sdist")
        (tmp_path / "source").mkdir()
        subprocess.run(["tar", "-xf", archive], cwd=tmp_path / "source", check=True)
        [project_directory] = (tmp_path / "source").iterdir()
    with zipfile.ZipFile(build_distribution("wheel", project_directory, tmp_path / "wheel")) as wheel:
        contents = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}

    expected = read_package_files()
    assert sorted(contents) == sorted(expected)
    assert [name for name in expected if contents[name] != expected[name]] == []
    assert contents.keys() >= {
        "lookback/migrations/versions/0001_first_schema.py",
        "lookback/records/estimation/data/surnames_2010.parquet",
        "lookback/reports/catalogues/nist-ai-rmf.toml",
        "lookback/reports/rules/drift.toml",
        "lookback/reports/templates/console/console.js",
    }
