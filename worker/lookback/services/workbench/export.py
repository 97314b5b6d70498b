"""Writes the workbench of a system file or of a registered system. It is never stored or mailed: it holds the model."""

from pathlib import Path

from lookback import pipeline
from lookback.analysis import AuditContext
from lookback.analysis.explanations.single_explanation import require_explainer, resolve_model_name
from lookback.analysis.workbench.signature import require_onnx_model, validate_model_format
from lookback.analysis.workbench.specification import build_workbench_spec
from lookback.analysis.workbench.synthetic_population import build_synthetic_explainer
from lookback.config import Bundle
from lookback.errors import InputError
from lookback.rendering.workbench import BrowserRuntime, render_workbench
from lookback.results.workbench import WorkbenchSpec
from lookback.services.audits.file_audit import load_audit_context
from lookback.services.audits.file_input import RecordSource
from lookback.services.explanations.explainer import build_record_context
from lookback.services.file_output import replace_private_file, validate_file_path
from lookback.services.workbench.runtime import load_runtime
from lookback.settings import get_settings


def write_file_workbench(
    system_path: Path,
    output_path: Path,
    *,
    log: RecordSource | None = None,
    model_name: str | None = None,
    runtime_path: Path | None = None,
    progress: pipeline.ProgressCallback = lambda step: None,
) -> None:
    """Write the workbench of a system file. With `log`, audit that for the fairness chart and the controls."""
    bundle = Bundle.load(system_path)
    model_name, runtime = _prepare_export(bundle, output_path, model_name, runtime_path, progress)
    if log is None:
        context = build_record_context(bundle, [])
    else:
        context, _ = load_audit_context(bundle, log, None, None, {}, None, progress)
    spec, model_file = _export_model(context, model_name)
    result = None if log is None else pipeline.run_audit(context, progress=progress)
    _write_page(output_path, render_workbench(bundle, spec, model_file, runtime, result))


def write_stored_workbench(
    system_name: str,
    output_path: Path,
    *,
    model_name: str | None = None,
    runtime_path: Path | None = None,
    progress: pipeline.ProgressCallback = lambda step: None,
) -> None:
    """Write the workbench of a registered system as it is now, with the unfiltered report of its latest period."""
    from lookback.database import engine, events, runs, systems
    from lookback.database.record_reader import Snapshot
    from lookback.period import Period
    from lookback.services.audits.run_inputs import StoredLog

    with engine.begin_transaction() as connection:
        registered = systems.get_system(connection, system_name)
        bundle = systems.load_bundle(connection, registered.version_id)
        completed_runs = [run for run in runs.list_completed_runs(connection, registered.id) if not run.filter]
        run = max(completed_runs, key=lambda run: (run.ends_at, run.id), default=None)
        result = runs.load_result(connection, run.id) if run else None
    model_name, runtime = _prepare_export(bundle, output_path, model_name, runtime_path, progress)
    if run:
        stored_log = StoredLog(bundle.system, Snapshot(registered.id, run.last_batch), {})
        context = pipeline.build_audit_context(bundle, stored_log.read_decisions, Period.parse(run.period))
    elif bundle.system.reference:
        context = build_record_context(bundle, [])
    else:
        raise InputError(
            f"{system_name} has no report and no reference to draw synthetic profiles from. "
            f"Make a report with `lookback run {system_name}`, or set reference in the system file."
        )
    spec, model_file = _export_model(context, model_name)
    with engine.begin_transaction() as connection:
        events.record_event(connection, registered.id, "workbench", actor=get_settings().actor, model=model_name)
    _write_page(output_path, render_workbench(bundle, spec, model_file, runtime, result))


def _prepare_export(
    bundle: Bundle,
    output_path: Path,
    requested_model: str | None,
    runtime_path: Path | None,
    progress: pipeline.ProgressCallback,
) -> tuple[str, BrowserRuntime]:
    """Validate the arguments before any record is read. Return the model's name and the runtime."""
    validate_file_path(output_path, "The workbench", (".html",))
    model_name = resolve_model_name(bundle.system, requested_model)
    validate_model_format(bundle.system, model_name)
    progress("Loading onnxruntime-web")
    return model_name, load_runtime(runtime_path)


def _export_model(context: AuditContext, model_name: str) -> tuple[WorkbenchSpec, bytes]:
    """Return the tables of the model, and its graph as Lookback runs it: without ZipMap, and with `activation`."""
    model = require_onnx_model(context.models[model_name])
    explainer = build_synthetic_explainer(context, require_explainer(context, model_name))
    return build_workbench_spec(explainer, model), model.proto.SerializeToString()


def _write_page(output_path: Path, html: str) -> None:
    with replace_private_file(output_path) as temporary_path:
        temporary_path.write_bytes(html.encode())
