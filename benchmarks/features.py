"""Time each optional feature as a whole `lookback audit` process, on a small and a large log.

The data is not the default workload: it has 36 features, seven races and overrides. Each part is one
feature, and `plain` has none of them. For a model, the API's `explain` is timed too.
"""

import json
import tempfile
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import optional_checks, web
from benchmarks.deployment import CHECKOUT, build_checkout_environment
from benchmarks.measurement import build_parser, measure_file_audit, run_parts
from benchmarks.workload import Workload
from lookback.services.systems.registration import register_system

_SIZES = (2_000, 250_000)  # the large log has 5,000 requisitions
_API_REQUEST_COUNT = 30
_SHAPE = {"feature_count": 36, "race_count": 7, "tree_count": 150, "training_seed": 11}
_WORKLOAD = Workload(**_SHAPE)


@dataclass(frozen=True)
class ScorecardWorkload(Workload):
    """Its model is a table of points, with eight bins for each numeric feature."""

    @cached_property
    def bin_edges(self):
        return (
            self.generate_people(5000, self.training_seed)[self.numeric_features].quantile(np.arange(1, 8) / 8).round(1)
        )

    def add_decisions(self, people, seed, period):
        points = sum(
            self._get_points(index, np.digitize(people[name], edges))
            for index, (name, edges) in enumerate(self.bin_edges.items())
        )
        result = np.where(points >= np.median(points), "approved", "declined")
        return super().add_decisions(people, seed, period).assign(points=points, result=result)

    def write_system(self, directory, **options):
        rows = [
            (name, f"[{low}, {high})".replace("[-inf", "(-inf"), self._get_points(index, bin_index))
            for index, (name, edges) in enumerate(self.bin_edges.items())
            for bin_index, (low, high) in enumerate(zip([-np.inf, *edges], [*edges, np.inf], strict=True))
        ]
        pd.DataFrame(rows, columns=["characteristic", "bin", "points"]).to_csv(directory / "card.csv", index=False)
        return super().write_system(directory, **options)

    @property
    def system_keys(self):
        cutoff = np.median(self.generate_decisions(5000)["points"])
        return {
            "models": {"v1": {"file": "card.csv"}},
            "score": {"field": "points", "kind": "points", "favourable": f">= {cutoff}"},
        }

    @staticmethod
    def _get_points(feature_index, bin_index):
        return (bin_index if feature_index % 2 else 7 - bin_index) * max(8 - feature_index, 1)


@dataclass(frozen=True)
class Case:
    checks: tuple = ()  # keys of `optional_checks.KEYS_BY_CHECK`
    keys: dict = field(default_factory=dict)  # further keys of the system file
    output_option: tuple = ()  # an option of `audit`, and the name of the file that it writes
    workload: Workload = _WORKLOAD
    has_api: bool = False


_FACTORS = {"fairness": {"explained_by": [*_WORKLOAD.numeric_features[:24], *list(_WORKLOAD.categories)[:6]]}}
CASES = {
    "plain": Case(has_api=True),
    "alternatives": Case(("alternatives",)),
    "estimated": Case(("estimated", "adjusted", "amount")),
    "adjusted": Case(("amount",), _FACTORS),
    "requisitions": Case(("stages", "requisitions")),
    "ranking": Case(("ranking",)),
    "forest": Case(workload=Workload(**_SHAPE, forest=True, min_leaf_size=5), has_api=True),
    "scorecard": Case(workload=ScorecardWorkload(**_SHAPE), has_api=True),
    "review": Case(("adjusted", "segments", "reasons"), output_option=("--file-review", "review.xlsx")),
    "weights": Case(("weights", "adjusted", "amount")),
    "subject": Case(("subject", "adjusted", "amount")),
    "validation": Case(("validation", "segments"), output_option=("--validation", "tables.xlsx")),
    "all": Case(tuple(optional_checks.COMPATIBLE_CHECKS)),
}


def write_inputs(case, size, directory):
    """Write a system file and a log of `size` decisions. Return the arguments of `lookback audit` for them."""
    keys = case.keys | getattr(case.workload, "system_keys", {})
    system_path = optional_checks.write_system(case.workload, directory, case.checks, keys, min(size, 30_000))
    log = optional_checks.add_fields(case.workload.generate_decisions(size, seed=12), 0, case.checks)
    log.to_parquet(log_path := directory / "log.parquet")
    option = (case.output_option[0], directory / case.output_option[1]) if case.output_option else ()
    return system_path, log_path, *option


def time_case(case, options):
    env = build_checkout_environment(CHECKOUT)
    for size in [options.size] if options.size else _SIZES:
        with tempfile.TemporaryDirectory() as directory:
            system_path, log_path, *arguments = write_inputs(case, size, Path(directory))
            print(f"  {size:9,} decisions {measure_file_audit(system_path, log_path, *arguments, env=env)}", flush=True)
            if case.has_api and size != _SIZES[0]:
                time_explain_requests(system_path, log_path)


def time_explain_requests(system_path, log_path):
    records = pd.read_parquet(log_path).query("result == 'declined'")[: _API_REQUEST_COUNT + 1].to_dict("records")
    with web.run_server() as (_, server):
        register_system(system_path)
        _, durations, _ = server.time_requests("POST", "/api/v1/systems/bench/explain", map(json.dumps, records))
    print(
        f"  API, explain with recourse: the first request {durations[0] / 1000:.1f} s, "
        f"then median {np.median(durations[1:]):.0f} ms, maximum {durations[1:].max():.0f} ms",
        flush=True,
    )


PARTS = {name: partial(time_case, case) for name, case in CASES.items()}

if __name__ == "__main__":
    run_parts(PARTS, build_parser(__doc__, PARTS).parse_args())
