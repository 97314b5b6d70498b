"""The manual's links resolve, and its command lines parse."""

import re
import shlex
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
import typer
from markdown_it import MarkdownIt

from lookback import cli
from lookback.config.bundle import parse_system
from lookback.settings import VARIABLES_BY_SECTION
from tests.support.common import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
ROOT_COMMAND = typer.main.get_command(cli.app)


@cache
def parse_page(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text())


def list_link_targets(path):
    tokens = [child for token in parse_page(path) for child in token.children or [token]]
    html = " ".join(token.content for token in tokens if token.type in ("html_block", "html_inline"))
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in tokens]
    return [*filter(None, targets), *re.findall(r'(?:href|src)="([^"]+)"', html)]


def list_anchors(path):
    """Return the anchors that GitHub gives the headings of `path`."""
    tokens = parse_page(path)
    headings = [tokens[index + 1] for index, token in enumerate(tokens) if token.type == "heading_open"]
    texts = ["".join(child.content for child in heading.children) for heading in headings]
    counts = Counter(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in texts)
    return [f"{slug}-{index}" if index else slug for slug, count in counts.items() for index in range(count)]


def is_broken_link(path, target):
    url = urlsplit(target)
    target_path = (path.parent / unquote(url.path)).resolve() if url.path else path
    if url.scheme or not target_path.exists():
        return not url.scheme
    page_path = target_path / "README.md" if target_path.is_dir() else target_path
    return bool(url.fragment) and unquote(url.fragment) not in list_anchors(page_path)


def list_command_lines(path):
    """Return the arguments of each `lookback` command in the code blocks of `path`."""
    blocks = [token for token in parse_page(path) if token.type in ("fence", "code_block")]
    text = "\n".join(block.content for block in blocks if block.info in ("", "sh", "bash", "console"))
    command_lines = []
    pattern = r"(?m)(?:^[ $]*|[|&;(] *|\w=\S+ +|\bin/|\b(?:time|migrate|dispatch|web) +)lookback +(.*)"
    for match in re.finditer(pattern, text.replace("\\\n", " ")):
        lexer = shlex.shlex(match[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        arguments = []
        for word in lexer:
            if word and set(word) <= set(lexer.punctuation_chars):
                break
            arguments.append(word)
        command_lines.append(arguments)
    return command_lines


def find_usage_error(arguments):
    """Parse `arguments` without running the command. A shell variable or a placeholder in capitals fits any type."""
    command, arguments = ROOT_COMMAND, list(arguments)
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        if (command := command.commands.get(arguments.pop(0))) is None:
            return "unknown command"
    try:
        command.make_context("lookback", arguments)
    except typer.Exit:
        return None
    except typer.TyperException as error:
        message = error.format_message()
        return None if re.match(r"""Invalid value for .*: .*['"](\$.*|[A-Z_]+)['"]""", message) else message
    return None


def test_links_resolve():
    links = [(path, target) for path in PAGES for target in list_link_targets(path)]
    assert len(links) > 100
    assert [f"{path.relative_to(ROOT)}: {target}" for path, target in links if is_broken_link(path, target)] == []


def test_command_lines_parse(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [(path, arguments) for path in PAGES for arguments in list_command_lines(path)]
    assert len(lines) > 50
    assert [
        f"{path.relative_to(ROOT)}: lookback {shlex.join(arguments)}: {error}"
        for path, arguments in lines
        if (error := find_usage_error(arguments))
    ] == []


@pytest.mark.parametrize(
    "line", ["audits a.toml", "audit a.toml b.csv", "runs --jsno", "fetch twelve --out report", "token make ann"]
)
def test_wrong_command_line_is_detected(line):
    assert find_usage_error(line.split())


@pytest.mark.parametrize("target", ["missing.md", "README.md#missing", "#missing"])
def test_broken_link_is_detected(target):
    assert is_broken_link(ROOT / "README.md", target)


def test_system_file_examples_are_valid():
    def list_examples(page):
        return [token.content for token in parse_page(ROOT / "docs" / page) if token.info == "toml"]

    assert {parse_system(text).name for text in list_examples("system-file.md")} == {"credit"}
    shapes = [parse_system(f'name = "shape"\n{text}') for text in list_examples("methods/stages-and-rankings.md")]
    assert {system.has_derived_decisions for system in shapes} == {True}


def test_every_named_variable_is_a_setting():
    paths = [*PAGES, ROOT / "docker-compose.yml", ROOT / ".env.example", *ROOT.glob("worker/lookback/**/*.py")]
    names = {name for path in paths for name in re.findall(r"\bLOOKBACK_(?!TEST_)[A-Z_]*[A-Z]\b", path.read_text())}
    assert names == {
        name for variables in VARIABLES_BY_SECTION.values() for name in variables if name.startswith("LOOKBACK_")
    }
