"""Loading of what audits need, in an audit worker's parent process, so that every child starts warm."""

from importlib import import_module

from lookback.compliance.catalogue import load_topics
from lookback.rendering.warm_up import load_renderer
from lookback.services.audits.code_version import get_code_version

# A usual audit imports these on first use.
_MODULE_NAMES = (
    "lookback.services.audits.runner",
    "lookback.models.onnx.model",
    "lookback.models.native.model",
    "dice_ml",
    "lightgbm",
    "pyarrow.parquet",
    "sklearn.ensemble",
    "statsmodels.discrete.discrete_model",
    "statsmodels.genmod.generalized_linear_model",
    "statsmodels.stats.contingency_tables",
)


def load_audit_dependencies() -> None:
    """Import the libraries, and parse the templates and metric definitions.

    Nothing is computed or laid out, because the threads of OpenMP, Arrow and Pango would not survive a fork.
    """
    for module_name in _MODULE_NAMES:
        import_module(module_name)
    load_renderer()
    load_topics()
    get_code_version()  # of the loaded code: an installation may replace the files while the worker runs
