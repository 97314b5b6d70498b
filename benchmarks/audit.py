"""Time an audit from Postgres to a stored PDF, with every check of the workload's system file.

toolchain  against pandas, Fairlearn, Evidently, shap and DiCE, which are given the native model
years      a month among three years of stored decisions, against the month alone
busy       ingestion during an audit
"""

import json
import math

from benchmarks.deployment import run_deployment
from benchmarks.measurement import build_parser, measure_alternately, print_ratio, require_free_disk, run_parts
from benchmarks.service import enqueue_messages, measure_seconds, wait_until
from benchmarks.workload import AGE_BINS, MONTH, Workload, encode_messages
from lookback.period import Period, add_months
from lookback.redis_queue import RecordQueue
from lookback.results import Result
from lookback.settings import Settings, install_settings


def assert_rates_match(result, expected_rates):
    age_labels = [f"<{AGE_BINS[0]}", "{}-<{}".format(*AGE_BINS), f">={AGE_BINS[1]}"]
    for (sex, race, age_index), expected_rate in expected_rates.items():
        group = {"sex": sex, "race": race, "age": age_labels[age_index]}
        measure = result.find_measure(metric="favourable_rate", group=group, segment=None, target=None)
        assert measure.withheld or math.isclose(measure.value, expected_rate)


def compare_with_usual_toolchain(options):
    from benchmarks.usual_toolchain import UsualToolchain

    workload, size = Workload(), options.size or 1_000_000
    require_free_disk(size * 2000)
    with run_deployment() as deployment:
        deployment.run_cli("register", workload.write_system(deployment.directory))
        deployment.load_decisions(workload.iter_decisions(size))
        print(f"  {'Lookback':24}{(measurement := deployment.measure_audit())}", flush=True)
        toolchain = UsualToolchain(workload, deployment)
        seconds_by_step = toolchain.time_steps()
    assert_rates_match(Result.from_json(json.dumps(measurement.result).encode()), toolchain.selection_rates)
    print(" ", ", ".join(f"{step} {seconds:.1f} s" for step, seconds in seconds_by_step.items()))
    print_ratio(f"{size:,} decisions, usual toolchain / Lookback", sum(seconds_by_step.values()), measurement.seconds)


def measure_with_three_years_stored(options):
    workload, size = Workload(), options.size or 100_000
    require_free_disk(size * 36 * 1000)
    with run_deployment() as one_month, run_deployment() as three_years:
        for deployment, month_count in ((one_month, 1), (three_years, 36)):
            deployment.run_cli("register", workload.write_system(deployment.directory))
            months = [Period.from_date(add_months(MONTH.start, -age), "month") for age in range(month_count)]
            deployment.load_decisions(frame for month in months for frame in workload.iter_decisions(size, month))
        functions = {"alone": one_month.measure_audit, "among three years": three_years.measure_audit}
        seconds = measure_alternately(functions, options.repeats, size)
    print_ratio(f"A month of {size:,}, among three years / alone", seconds["among three years"], seconds["alone"])


def measure_during_ingestion(options):
    workload, size = Workload(), options.size or 1_000_000
    require_free_disk(size * 4000)
    bodies = encode_messages(workload.generate_decisions(size // 2, seed=9, period=MONTH.get_next()))

    def ingest_messages():
        enqueue_messages("bench", bodies)
        wait_until(lambda: not RecordQueue("bench", "decisions").get_length())

    def time_ingestion():
        with deployment.connect_database() as db:  # the run would drain these messages before its snapshot
            wait_until(lambda: db.execute("SELECT count(last_batch) FROM runs").fetchone()[0])
        rate = len(bodies) / measure_seconds(ingest_messages)
        print(f"Ingestion during an audit of {size:,}: {rate:,.0f} records a second")

    with run_deployment() as deployment, install_settings(Settings.from_environment(deployment.env)):
        deployment.run_cli("register", workload.write_system(deployment.directory))
        deployment.load_decisions(workload.iter_decisions(size))
        with deployment.connect_database() as db:
            db.execute("ALTER TABLE records SET LOGGED; CHECKPOINT")
        print(f"  the audit: {deployment.measure_audit(during_run=time_ingestion)}")


PARTS = {
    "toolchain": compare_with_usual_toolchain,
    "years": measure_with_three_years_stored,
    "busy": measure_during_ingestion,
}

if __name__ == "__main__":
    run_parts(PARTS, build_parser(__doc__, PARTS, repeat_count=3).parse_args())
