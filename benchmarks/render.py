"""Measure a report's rendering time, page count and file size."""

import argparse
import io
import tempfile
import time

from pypdf import PdfReader

import lookback
from benchmarks.workload import Workload
from lookback.rendering.document import render_report

SMALL_SAMPLES = "[samples]\nexplanation = 500\nproxies = 2000\njoint_drift = 2000\nstress = 500\nrecourse = 100\n"


def main():
    for name, workload in {"usual": Workload(), "200 features, 500 groups": Workload(200, 500)}.items():
        with tempfile.TemporaryDirectory() as directory:
            system_file = workload.write_system(directory, reference_rows=5_000, extra_toml=SMALL_SAMPLES)
            result = lookback.audit(system_file, workload.generate_decisions(30_000))
        durations, pdfs = [], []
        for _ in range(2):
            start = time.process_time()
            pdfs.append(render_report(result, {}).pdf)
            durations.append(time.process_time() - start)
        assert pdfs[0] == pdfs[1], "two renderings of one result differ"
        page_count = len(PdfReader(io.BytesIO(pdfs[0])).pages)
        print(
            f"{name}: {len(result.measures):,} measures, {page_count} pages, {len(pdfs[0]) / 1e6:.2f} MB, "
            f"{durations[0]:.1f} s of CPU, then {durations[1]:.1f} s"
        )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
