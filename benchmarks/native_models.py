"""Compare the time of an audit with a LightGBM or XGBoost file to that with the same model's ONNX export.

Each audit is `lookback audit` in a new process, with every check enabled. The two formats alternate, so that a change
in machine load affects both.
"""

import tempfile
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from benchmarks.measurement import build_parser, measure_alternately, measure_file_audit, print_ratio, run_parts
from benchmarks.workload import Workload, write_parquet


@dataclass(frozen=True)
class XgboostWorkload(Workload):
    @cached_property
    def estimator(self):
        from xgboost import XGBClassifier

        training = self.generate_people(30_000, self.training_seed)
        estimator = XGBClassifier(n_estimators=self.tree_count, learning_rate=0.1, random_state=0, n_jobs=1)
        return estimator.fit(self.to_matrix(training), training["risk"].cat.codes)

    @cached_property
    def onnx(self):
        from onnxmltools import convert_xgboost
        from onnxmltools.convert.common.data_types import FloatTensorType

        inputs = [("X", FloatTensorType([None, self.feature_count]))]
        return convert_xgboost(self.estimator, initial_types=inputs, target_opset=15).SerializeToString()


def measure_audit(system_path, log_path):
    measurement = measure_file_audit(system_path, log_path)
    assert all(m["status"] == "pass" for m in measurement.result["measures"] if m["metric"] == "replay_agreement")
    return measurement


def compare_formats(workload, file_name, options):
    size = options.size or 1_000_000
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        system_paths = {"onnx": workload.write_system(directory), "native": directory / "native.toml"}
        system_paths["native"].write_text(system_paths["onnx"].read_text().replace("model.onnx", file_name))
        getattr(workload.estimator, "booster_", workload.estimator).save_model(directory / file_name)
        write_parquet(workload.iter_decisions(size), log_path := directory / "decisions.parquet")
        functions = {label: partial(measure_audit, path, log_path) for label, path in system_paths.items()}
        seconds = measure_alternately(functions, options.repeats, size)
    print_ratio(f"{size:,} decisions, native / ONNX", seconds["native"], seconds["onnx"])


PARTS = {
    "lightgbm": partial(compare_formats, Workload(), "model.txt"),
    "xgboost": partial(compare_formats, XgboostWorkload(), "model.ubj"),
}

if __name__ == "__main__":
    run_parts(PARTS, build_parser(__doc__, PARTS, repeat_count=3).parse_args())
