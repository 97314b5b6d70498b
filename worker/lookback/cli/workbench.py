"""The `workbench` command."""

from pathlib import Path
from typing import Annotated

import typer

from lookback.cli import options, output
from lookback.errors import InputError

app = typer.Typer()

_EXAMPLES = options.format_examples(
    "lookback workbench credit --out credit.html",
    "lookback workbench credit.toml --log decisions.csv --out credit.html",
)


@app.command("workbench", epilog=_EXAMPLES)
def write_workbench(
    system: Annotated[str, typer.Argument(metavar="NAME|SYSTEM.toml", help="A registered system, or a system file.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write. It contains the model.")],
    log: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="With a system file: the log to audit, and the default reference."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name under [models]. Default: the model that decides.")
    ] = None,
    runtime: Annotated[
        Path | None, typer.Option(metavar="FILE.tgz", help="A local copy of the onnxruntime-web package.")
    ] = None,
) -> None:
    """Write an offline what-if page. It runs the ONNX model in a browser."""
    from lookback.services.workbench import export

    with output.show_progress() as progress:
        if options.is_system_path(system):
            export.write_file_workbench(
                Path(system), out, log=log or None, model_name=model, runtime_path=runtime, progress=progress
            )
        elif log:
            raise InputError("--log requires a system file. A registered system uses its latest report.")
        else:
            export.write_stored_workbench(system, out, model_name=model, runtime_path=runtime, progress=progress)
    print(f"Workbench: {out}\nIt contains the model. Give it only to people who may have a copy of that.")
