"""Run every speed benchmark except `release`. This takes over an hour and requires an otherwise idle machine."""

import argparse
import subprocess
import sys

BENCHMARKS = [
    "ingest --stored 10000000",
    "audit",
    "scale",
    "features",
    "commands",
    "fairness",
    "alternatives",
    "drift",
    "explanations",
    "recourse",
    "scoring",
    "native_models",
    "reading",
    "estimation",
    "render",
    "web",
]

argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__).parse_args()
for benchmark in BENCHMARKS:
    print(f"\n== python -m benchmarks.{benchmark}", flush=True)
    subprocess.run([sys.executable, "-m", *f"benchmarks.{benchmark}".split()], check=True)
