"""The fields and system-file keys that enable each optional check on a `Workload`."""

import json
import tomllib

import numpy as np
import pandas as pd

from benchmarks.estimation import generate_log

_STAGES = ("screen", "interview", "offer")
_CANDIDATES_PER_REQUISITION = 50

KEYS_BY_CHECK = {
    "alternatives": {},  # searched for because of the gap by sex that `add_fields` creates
    "subject": {"log": {"subject": "customer"}},
    "weights": {"log": {"weight": "sampling_factor"}},
    "estimated": {
        "protected": {"origin": {"estimate": "bisg", "surname": "last_name", "first_name": "first_name", "zip": "zip"}}
    },
    "adjusted": {"fairness": {"explained_by": ["c0", "x0", "x1"]}},
    "segments": {"fairness": {"segments": ["branch"]}},
    "amount": {"amount": {"field": "apr", "favourable": "lower"}},
    "reasons": {
        "log": {"reasons": ["reason"], "reason_codes": {f"R{index}": f"x{index}" for index in range(4)}},
        "frameworks": ["regulation-b"],
    },
    "classes": {"decision": {"unfavourable": ["declined", "referred"], "order": ["declined", "referred", "approved"]}},
    "validation": {
        "log": {"override_reason": "override_code", "override_by": "underwriter"},
        "outcome": {"time": "reviewed_at"},
        "validation": {"bands": [0.3, 0.5, 0.7, 0.9]},
    },
    "requisitions": {"log": {"requisition": "requisition"}},
    "ranking": {"ranking": {"query": "requisition", "rank": "position", "top": [10, 3]}},
    "stages": {
        "stages": [{"name": name, "field": name, "favourable": ["pass"], "unfavourable": ["fail"]} for name in _STAGES]
    },
}
# Weights, stages and a ranking are left out, because each disables other checks.
COMPATIBLE_CHECKS = [name for name in KEYS_BY_CHECK if name not in ("weights", "stages", "ranking")]


def add_fields(log, seed, checks=COMPATIBLE_CHECKS):
    """Return `log` with overrides and the fields of `checks`. Its frames need distinct `seed`s."""
    rng, size = np.random.default_rng([seed, 2]), len(log)

    def draw_categories(prefix, count):
        return pd.Categorical.from_codes(rng.integers(count, size=size), [f"{prefix}{i}" for i in range(count)])

    override_mask = rng.random(size) < 0.03
    approved_mask = (log["result"] == "approved").to_numpy() ^ override_mask
    is_referred = ~approved_mask & (rng.random(size) < 0.2 * ("classes" in checks))
    log = log.assign(
        result=pd.Categorical.from_codes(approved_mask * 2 + is_referred, ["declined", "referred", "approved"]),
    )
    if "alternatives" in checks:
        is_female = rng.random(size) < 0.95 - 0.9 * log["x1"].rank(pct=True)
        log["sex"] = pd.Categorical.from_codes(is_female.astype(int), ["male", "female"])
    if "subject" in checks:
        log["customer"] = seed * 10**8 + rng.integers(size, size=size)
    if "weights" in checks:
        log["sampling_factor"] = rng.lognormal(0, 0.5, size).round(3)
    if "estimated" in checks:
        log[["last_name", "first_name", "zip"]] = generate_log(size, seed)[["last_name", "first_name", "zip"]]
    if "segments" in checks:
        log["branch"] = draw_categories("b", 40)
    if "amount" in checks:
        log["apr"] = (25 - 18 * log["p_good"] + rng.normal(size=size)).round(2).where(approved_mask)
    if "reasons" in checks:
        log["reason"] = pd.Series(draw_categories("R", 4)).mask(approved_mask)
    if "validation" in checks:
        log["override_code"] = pd.Series(draw_categories("code", 6)).where(override_mask)
        log["underwriter"] = pd.Series(draw_categories("u", 25)).where(override_mask)
        log["reviewed_at"] = log["decided_at"]
    if "requisitions" in checks or "ranking" in checks:
        log["requisition"] = seed * 10**8 + rng.integers(size // _CANDIDATES_PER_REQUISITION + 1, size=size)
    if "ranking" in checks:
        log["position"] = log.groupby("requisition")["p_good"].rank(method="first", ascending=False).astype(int)
    if "stages" in checks:
        passed_counts = np.where(approved_mask, len(_STAGES), rng.integers(len(_STAGES), size=size))
        for index, name in enumerate(_STAGES):
            log[name] = pd.Categorical.from_codes((passed_counts - index).clip(-1, 1), ["fail", "pass"])
    return log


def write_system(workload, directory, checks=COMPATIBLE_CHECKS, extra_keys=None, reference_rows=100_000):
    """Write the system of `workload`, with the keys of `checks` and then `extra_keys`. Return its path."""
    path = workload.write_system(directory, reference_rows=reference_rows)
    document = tomllib.loads(path.read_text())
    for keys in [*(KEYS_BY_CHECK[name] for name in checks), extra_keys or {}]:
        for name, value in keys.items():
            document[name] = document.get(name, {}) | value if isinstance(value, dict) else value
    path.write_text("".join(f"{name} = {_format_toml_value(value)}\n" for name, value in document.items()))
    return path


def _format_toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml_value(member)}" for key, member in value.items()) + "}"
    return "[" + ", ".join(map(_format_toml_value, value)) + "]" if isinstance(value, list) else json.dumps(value)
