"""Generated decisions for benchmarks: 20 features, 3 protected attributes and a boosted model."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lookback.period import Period

MONTH = Period.parse("2026-11")
PROTECTED = ["sex", "race", "age"]
AGE_BINS = [25, 62]
_CATEGORY_COUNTS = (3, 4, 5, 8, 12, 20)
_FRAME_ROWS = 500_000

_SYSTEM_TEMPLATE = """\
name = "{name}"
reference = "reference.parquet"

[log]
id = "id"
time = "decided_at"

[decision]
field = "result"
favourable = ["approved"]
unfavourable = ["declined"]

[score]
field = "p_good"
favourable = "> 0.5"

[outcome]
field = "risk"
favourable = ["good"]
unfavourable = ["bad"]

[features]
{features}

[protected]
sex = {{}}
race = {{}}
age = {{ bins = {bins} }}

[fairness]
explained_by = ["c0"]

[scenarios.moderate]
x0 = {{ factor = 1.2, noise = 0.03 }}

[models.v1]
file = "model.onnx"
{encode}
"""


@dataclass(frozen=True)
class Workload:
    feature_count: int = 20  # 30% are categorical
    race_count: int = 5
    forest: bool = False
    min_leaf_size: int = 50  # of a forest
    tree_count: int = 100
    training_seed: int = 1

    @property
    def numeric_features(self):
        return [f"x{i}" for i in range(self.feature_count - len(self.categories))]

    @property
    def categories(self):
        """The category values by categorical feature name."""
        return {f"c{i}": [f"v{j}" for j in range(_CATEGORY_COUNTS[i % 6])] for i in range(self.feature_count * 3 // 10)}

    def generate_people(self, size, seed):
        """Return `size` rows of features, protected attributes and the true outcome."""
        rng = np.random.default_rng(seed)
        columns = {name: rng.lognormal(3 + i % 5, 0.5, size).round(2) for i, name in enumerate(self.numeric_features)}
        for name, values in self.categories.items():
            columns[name] = pd.Categorical.from_codes(rng.integers(len(values), size=size), values)
        z_scores = [(np.log(columns[name]) - 3 - i % 5) / 0.5 for i, name in enumerate(self.numeric_features[:8])]
        log_odds = (
            0.6
            + sum(value * (-1) ** (i + 1) / (1 + i / 2) for i, value in enumerate(z_scores))
            + 0.3 * z_scores[0] * z_scores[1]
        )
        log_odds += 0.3 * (columns["c0"].codes - 1) - 0.4 * (columns["c1"].codes == 2)
        race_weights = 1 / np.arange(1, self.race_count + 1) ** (1.5 if self.race_count < 50 else 0.5)
        races = rng.choice(self.race_count, size, p=race_weights / race_weights.sum())
        return pd.DataFrame(columns).assign(
            sex=pd.Categorical.from_codes(rng.integers(2, size=size), ["female", "male"]),
            race=pd.Categorical.from_codes(races, [f"r{i}" for i in range(self.race_count)]),
            age=rng.integers(18, 80, size),
            risk=pd.Categorical.from_codes((rng.logistic(size=size) < log_odds).astype(int), ["bad", "good"]),
        )

    def to_matrix(self, people):
        """Return the model's input tensor for `people`."""
        codes = [people[name].cat.codes for name in self.categories]
        return np.column_stack([people[self.numeric_features], *codes]).astype(np.float32)

    @cached_property
    def estimator(self):
        from lightgbm import LGBMClassifier
        from sklearn.ensemble import RandomForestClassifier

        training = self.generate_people(30_000, self.training_seed)
        if self.forest:
            estimator = RandomForestClassifier(
                self.tree_count, min_samples_leaf=self.min_leaf_size, random_state=0, n_jobs=-1
            )
        else:
            estimator = LGBMClassifier(n_estimators=self.tree_count, random_state=0, verbose=-1, n_jobs=1)
        return estimator.fit(self.to_matrix(training), training["risk"].cat.codes.astype(np.int64))

    @cached_property
    def onnx(self):
        if self.forest:
            from skl2onnx import to_onnx

            return to_onnx(self.estimator, np.zeros((1, self.feature_count), np.float32)).SerializeToString()
        from onnxmltools import convert_lightgbm
        from onnxmltools.convert.common.data_types import FloatTensorType

        inputs = [("X", FloatTensorType([None, self.feature_count]))]
        return convert_lightgbm(self.estimator, initial_types=inputs, target_opset=15).SerializeToString()

    def generate_decisions(self, size, seed=2, period=MONTH):
        """Return a log of `size` decisions in time order, with random ids."""
        return self.add_decisions(self.generate_people(size, seed), seed, period)

    def iter_decisions(self, size, period=MONTH):
        """Yield a log of `size` decisions as frames, each of which spans `period`."""
        assert self.onnx  # trained once, before the threads start
        first_seed = period.start.toordinal() * 10**10
        return iter_frames(lambda start, end: self.generate_decisions(end - start, first_seed + start, period), size)

    def add_decisions(self, people, seed, period=MONTH, model=None):
        """Return `people` with ids, times, and the scores and decisions of the ONNX `model` or else `self.onnx`."""
        rng, size = np.random.default_rng([seed, 1]), len(people)
        session, matrix = create_plain_session(model or self.onnx), self.to_matrix(people)
        output = session.get_outputs()[1].name
        batches = [session.run([output], {"X": matrix[i : i + 50_000]})[0] for i in range(0, size, 50_000)]
        score = np.concatenate([np.empty(0), *(batch[:, 1] for batch in batches)]).round(6)
        offset_seconds = np.sort(rng.integers((period.end - period.start).days * 86400, size=size))
        return people.assign(
            id=pd.Series(rng.integers(10**17, 10**18, size)).astype(str),
            decided_at=(np.datetime64(period.start, "s") + offset_seconds).astype(str),
            p_good=score,
            result=pd.Categorical.from_codes((score > 0.5).astype(int), ["declined", "approved"]),
        )

    def write_system(self, directory, name="bench", reference_rows=100_000, extra_toml=""):
        """Write the model, the reference data and the system file, which ends with `extra_toml`. Return its path."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "model.onnx").write_bytes(self.onnx)
        self.generate_people(reference_rows, seed=3).to_parquet(directory / "reference.parquet")
        feature_options = [', error = 0.05, recourse = "down"', ', error = 0.05, recourse = "up"', ', recourse = "any"']
        feature_options += [', error = 0.02, recourse = "up"'] + [""] * self.feature_count
        features = [
            f'{x} = {{ type = "number"{extra} }}'
            for x, extra in zip(self.numeric_features, feature_options, strict=False)
        ]
        features += [f'{c} = {{ type = "category" }}' for c in self.categories]
        encode = [f"encode.{c} = {{ codes = {values} }}" for c, values in self.categories.items()]
        text = _SYSTEM_TEMPLATE.format(name=name, features="\n".join(features), encode="\n".join(encode), bins=AGE_BINS)
        (directory / "system.toml").write_text(text + extra_toml)
        return directory / "system.toml"


def iter_frames(generate_frame, size):
    """Yield `generate_frame(start, end)` for consecutive ranges of `size` rows. Two are generated at a time."""
    with ThreadPoolExecutor(2) as pool:
        futures = []
        for start in range(0, size, _FRAME_ROWS):
            futures.append(pool.submit(generate_frame, start, min(start + _FRAME_ROWS, size)))
            if len(futures) > 2:
                yield futures.pop(0).result()
        yield from (future.result() for future in futures)


def write_parquet(frames, path):
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first_table = next(tables)
    with pq.ParquetWriter(path, first_table.schema) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table)
    os.sync()  # otherwise the kernel writes the pages during the next measurement


def encode_messages(decisions):
    """Return each row of `decisions` as a JSON message."""
    return decisions.to_json(orient="records", lines=True).encode().splitlines()


def create_plain_session(data):
    """Return a single-threaded ONNX Runtime session for the serialized model `data`, without its slow ZipMap."""
    import onnx
    import onnxruntime

    from lookback.models.onnx.graph import bypass_zipmap

    proto, options = onnx.load_model_from_string(data), onnxruntime.SessionOptions()
    bypass_zipmap(proto.graph)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)
