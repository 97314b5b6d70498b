"""Reading of pandas data frames."""

import pandas as pd

from lookback.services.audits.file_input import read_decision_log
from tests.support.record_files import (
    CELLS,
    build_typed_frame,
)
from tests.support.records import (
    NAMES,
    assert_matches_sample,
    make_system,
    select_period,
)


def test_data_frame_matches_sample():
    for frame in (
        build_typed_frame(),
        build_typed_frame().set_index("application_no"),
        pd.DataFrame(CELLS[1:], None, NAMES, object),
    ):
        assert_matches_sample(select_period(read_decision_log(make_system(), frame, None, {})))
