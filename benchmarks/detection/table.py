"""The Markdown tables of the detection matrix."""

from collections import Counter, defaultdict

from benchmarks.detection.registry import SCENARIOS

TOOL_TITLES = {
    "lookback": "Lookback",
    "four_fifths": "Four-fifths rule",
    "regression": "Logit or OLS",
    "evidently": "Evidently",
}


def _format_cell(flags):
    return f"{sum(flags) / len(flags):.0%} ({sum(flags)}/{len(flags)})" if flags else "n/a"


def format_matrix(rows):
    """Return a table of detection rates and a table of false-alarm rates, with a line for each scenario and size."""
    flags = defaultdict(list)
    for row in rows:
        for tool, flagged in row["flagged"].items():
            if flagged is not None:
                flags[row["scenario"], row["size"], tool].append(flagged)
    cells = sorted(
        {(name, size) for name, size, _ in flags}, key=lambda cell: (list(SCENARIOS).index(cell[0]), cell[1])
    )
    tables = []
    for title, is_healthy in (("Harm: runs that detect it", False), ("Healthy system: runs with a false alarm", True)):
        lines = [
            [name.replace("_", " "), f"{size:,}", *(_format_cell(flags[name, size, tool]) for tool in TOOL_TITLES)]
            for name, size in cells
            if SCENARIOS[name].is_healthy == is_healthy
        ]
        if lines:
            header = [[title, "Decisions", *TOOL_TITLES.values()], ["---", *["---:"] * (1 + len(TOOL_TITLES))]]
            tables.append("\n".join(f"| {' | '.join(line)} |" for line in header + lines))
    return "\n\n".join(tables)


def format_wrong_answers(rows):
    """Return a list of Lookback's misses and false alarms, with their seeds and the metrics that failed."""
    wrong_rows_by_cell = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["scenario"], row["size"], row["seed"])):
        if row["flagged"].get("lookback") == SCENARIOS[row["scenario"]].is_healthy:
            wrong_rows_by_cell[row["scenario"], row["size"]].append(row)
    lines = []
    for (name, size), wrong_rows in wrong_rows_by_cell.items():
        causes = Counter()
        for row in wrong_rows:
            metrics = {f"{failure['check']}.{failure['metric']}" for failure in row["failures"]}
            causes.update(sorted(metrics) or [row["error"] or "no finding"])
        lines.append(
            f"- {'False alarm' if SCENARIOS[name].is_healthy else 'Miss'}: {name} at {size:,}, "
            f"seeds {', '.join(str(row['seed']) for row in wrong_rows)}: "
            + "; ".join(f"{cause} ({count})" for cause, count in causes.most_common())
        )
    return "\n".join(lines)
