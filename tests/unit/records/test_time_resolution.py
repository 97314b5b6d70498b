"""Logs that have only months, and typed dates under a `time_format` that resembles ISO 8601."""

from datetime import date, datetime

import pandas as pd
import pytest

import lookback
from lookback.config.bundle import parse_system
from lookback.errors import InputError
from lookback.services.audits.file_input import read_decision_log
from tests.support.record_files import build_workbook
from tests.support.records import read_from_file, select_period, write_file

SYSTEM = 'name = "s"\n[decision]\nfield = "result"\nfavourable = ["ok"]\n[log]\ntime = "at"\ntime_format = "{}"\n'


@pytest.mark.parametrize("time_format", ["%b-%Y", "%Y-%m", "%Y%m", "%m/%Y", "%B %Y", "%b-%y"])
def test_month_is_read_and_its_format_is_suggested(tmp_path, time_format):
    path = write_file(tmp_path, f"at,result\n{date(2011, 12, 1):{time_format}},ok\n")
    log = read_decision_log(parse_system(SYSTEM.format(time_format)), path, None, {})
    assert (log.get_time_span().title, len(select_period(log, log.get_time_span()))) == ("December 2011", 1)
    with pytest.raises(InputError, match=f'Set log.time_format to .*"{time_format}"'):
        read_from_file(path, parse_system(SYSTEM.format("%d.%m.%Y")))


def test_periods_within_month_are_rejected(tmp_path):
    system = write_file(tmp_path, SYSTEM.format("%Y-%m"), "system.toml")
    with pytest.raises(InputError, match="must consist of whole months"):
        lookback.audit(system, write_file(tmp_path, "at,result\n2011-12,ok\n"), period="2011-W48")
    with pytest.raises(InputError, match=r'schedule\.every must be "month" or longer'):
        parse_system(system.read_text() + '[schedule]\nevery = "week"')


@pytest.mark.parametrize("time_format", ["%Y-%d-%m", "%Y-%d-%m %H:%M", "%Y-%d-%mT%H:%M:%S"])
def test_typed_dates_bypass_time_format(tmp_path, time_format):
    system = parse_system(SYSTEM.format(time_format))
    frame = pd.DataFrame({"at": [date(2026, 11, 3), date(2026, 11, 30)], "result": "ok"})
    frame.to_parquet(tmp_path / "log.parquet")
    rows = [
        ["at", "result"],
        [datetime.fromisoformat("2026-11-03"), "ok"],
        [f"{date(2026, 11, 30):{time_format}}", "ok"],
    ]
    for source in (frame, tmp_path / "log.parquet", write_file(tmp_path, build_workbook(log=rows))):
        times = read_decision_log(system, source, None, {}).rows["time"]
        assert sorted(times.dt.date) == frame["at"].tolist()
