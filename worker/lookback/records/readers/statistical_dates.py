"""Converts the dates of SAS, Stata and SPSS, which are numbers with a display format.

pyreadstat's own conversion leaves many formats as numbers, such as MONYY7. and %tdDD/NN/CCYY, reads DTDATE9. in the
wrong unit, and fails a whole file for one date that is out of range.
"""

import re

import numpy as np
import pyarrow as pa

_EPOCHS = {"SAS": "1960-01-01", "Stata": "1960-01-01", "SPSS": "1582-10-14"}
_DAY_SECONDS = 86_400
_MAX_SECONDS = 2.5e11  # from the epoch; about 7,900 years
_SAS_WIDTH = r"\d*\.?\d*$"
# The display formats of each program, with the seconds in a unit and whether a value has a time of day.
_DISPLAY_FORMATS = {
    "SAS": (
        (
            rf"(DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX)|(E|B|IS)8601D[NTXZ]|NLDATM[A-Z]*|EURDFDT){_SAS_WIDTH}",
            1,
            True,
        ),
        (
            r"(DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|(WEEK|WORD)DAT[EX]"
            rf"|(E|B|IS)8601DA|NLDATE[A-Z]*|EURDF(DD|DE|MY|WDX|WKX)){_SAS_WIDTH}",
            _DAY_SECONDS,
            False,
        ),
    ),
    "Stata": ((r"%-?t[cC]", 0.001, True), (r"%-?t?d", _DAY_SECONDS, False)),
    "SPSS": ((r"DATETIME|YMDHMS", 1, True), (r"[AEJS]?DATE|MOYR|QYR|WKYR", 1, False)),
}
_STATA_MONTHS_PER_UNIT = {"m": 1, "q": 3, "h": 6}
# The months that start after a leap second, which Stata's %tC counts.
_LEAP_SECOND_MONTHS = np.array(
    "1972-07 1973-01 1974-01 1975-01 1976-01 1977-01 1978-01 1979-01 1980-01 1981-07 1982-07 1983-07 1985-07 1988-01 "  # noqa: SIM905
    "1990-01 1991-01 1992-07 1993-07 1994-07 1996-01 1997-07 1999-01 2006-01 2009-01 2012-07 2015-07 2017-01".split(),
    "datetime64[s]",
)


def convert_dates(numbers: pa.Array, program: str, display_format: str) -> pa.Array | None:
    """Return `numbers` as dates or timestamps, or None if `display_format` is not a date format of `program`."""
    epoch = np.datetime64(_EPOCHS[program])
    offsets = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if program == "Stata" and (match := re.match(r"%-?t([mqh])", display_format)):
        months = offsets * _STATA_MONTHS_PER_UNIT[match[1]]
        months = np.where(np.abs(months) * 31 * _DAY_SECONDS < _MAX_SECONDS, months, np.nan)
        return pa.array((epoch.astype("datetime64[M]") + months.astype("timedelta64[M]")).astype("datetime64[D]"))
    for pattern, unit_seconds, has_time in _DISPLAY_FORMATS[program]:
        if re.match(pattern, display_format, re.IGNORECASE):
            seconds = np.where(np.abs(offsets) < _MAX_SECONDS / unit_seconds, offsets, np.nan) * unit_seconds
            instants = epoch + (seconds * 1000).round().astype("timedelta64[ms]")
            if re.match("%-?tC", display_format):
                leap_seconds = _LEAP_SECOND_MONTHS + np.arange(len(_LEAP_SECOND_MONTHS))
                instants -= np.searchsorted(leap_seconds, instants, side="right").astype("timedelta64[s]")
            return pa.array(instants if has_time else instants.astype("datetime64[D]"))
    return None
