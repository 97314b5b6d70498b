"""Construction of the models that a system file declares."""

from lookback.config import Bundle
from lookback.models.base import Model
from lookback.models.content_cache import build_once
from lookback.models.formats import get_model_format, validate_model_file
from lookback.models.multiclass import apply_argmax


def load_models(bundle: Bundle) -> dict[str, Model]:
    """Load and probe every model of `bundle`. Each backend is imported only if a model uses it.

    The models are new, so no state passes from one run to the next. Their sessions and parsed trees are cached.
    """
    return {name: _load_model(bundle, name) for name in bundle.system.models}


def load_local_models(bundle: Bundle) -> dict[str, Model]:
    """Load the models that have a file, which calls no endpoint."""
    return {name: _load_model(bundle, name) for name, spec in bundle.system.models.items() if spec.file}


def _load_model(bundle: Bundle, name: str) -> Model:
    system, file_name = bundle.system, bundle.system.models[name].file
    if file_name is None:
        from lookback.models.remote.mlflow import MlflowModel
        from lookback.models.remote.open_inference import OpenInferenceModel

        return (OpenInferenceModel if system.models[name].is_open_inference else MlflowModel)(name, system)
    data, source = bundle.files[file_name], f"models.{name}: {file_name}"
    validate_model_file(file_name, data, source)
    match get_model_format(file_name):
        case "onnx":
            from lookback.models.onnx.model import OnnxModel

            return apply_argmax(OnnxModel(name, data, system), system, has_file_labels=True)
        case "xgboost" | "lightgbm":
            from lookback.models.native.files import parse_booster
            from lookback.models.native.model import NativeModel

            booster = build_once(file_name, data, lambda: parse_booster(file_name, data, source))
            model = NativeModel(name, booster, system)
            return apply_argmax(model, system, has_file_labels=False)
        case "scorecard":
            from lookback.models.scorecard.model import ScorecardModel
            from lookback.models.scorecard.table import read_scorecard_table

            return ScorecardModel(name, read_scorecard_table(data, source, system.log), system)
