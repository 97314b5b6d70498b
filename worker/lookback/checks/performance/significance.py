"""The division of the performance check's significance level among its families of tests."""

from lookback.analysis.cohorts.ranking import RANKING_ALPHA
from lookback.stats.multiple_testing import PERFORMANCE_ALPHA

CALIBRATION_ALPHA = PERFORMANCE_ALPHA * 3 / 8
SLICE_ALPHA = PERFORMANCE_ALPHA - CALIBRATION_ALPHA - RANKING_ALPHA
