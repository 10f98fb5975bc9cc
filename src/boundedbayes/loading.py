"""Open a results directory of any kind: `load` and `report`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from boundedbayes._core.errors import InputError
from boundedbayes._core.paths import resolve_user_path
from boundedbayes._core.validation import validate_arguments
from boundedbayes.storage.directory import (
    REPORT_FILE,
    PathLike,
    read_manifest,
    replace_text,
    reserve_directory,
    resolve_results_directory,
)
from boundedbayes.storage.incomplete import INCOMPLETE_KIND
from boundedbayes.storage.stored_result import StoredResult
lazy from boundedbayes.analyses.confidence import ConfidenceAnalysis
lazy from boundedbayes.fitting.age_effects_result import AgeEffects
lazy from boundedbayes.fitting.comparison_result import Comparison
lazy from boundedbayes.fitting.posterior.result import PosteriorFit
lazy from boundedbayes.fitting.result import Fit
lazy from boundedbayes.results.result import Result
lazy from boundedbayes.studies.power import Power
lazy from boundedbayes.studies.recovery import Recovery
lazy from boundedbayes.studies.sweeps import Sweep

# By the manifest's `kind`. Each class is imported only when a directory needs it.
_RESULT_CLASSES: dict[str, Callable[[], type[StoredResult]]] = {
    "run": lambda: Result,
    "fit": lambda: Fit,
    "posterior": lambda: PosteriorFit,
    "comparison": lambda: Comparison,
    "age_effects": lambda: AgeEffects,
    "confidence": lambda: ConfidenceAnalysis,
    "sweep": lambda: Sweep,
    "recovery": lambda: Recovery,
    "power": lambda: Power,
}


@validate_arguments
def load(
    path: PathLike,
    columns: str | Sequence[str] | None = None,
    *,
    allow_incomplete: bool = False,
    **options: Any,
) -> Any:
    """Read a results directory, as the class that wrote it. Nothing in it is ever run as code.

    Parameters
    ----------
    path
        The directory.
    columns
        Read only these columns of `trials`, besides `agent`, `block` and `trial`. The stimuli are
        then read when first used.
    allow_incomplete
        Read the finished trials of a run that failed or was interrupted.
    **options
        ``lazy=True`` reads each table of a run when it is first used, so that `Result.summary`
        and `Result.pieces` work on a run that is too large for memory. For a sweep,
        ``cells={"task.trials": 5, "replicate": [1, 2]}`` keeps only those runs.
    """
    directory = resolve_results_directory(resolve_user_path(path))
    if columns is not None:
        options["columns"] = [columns] if isinstance(columns, str) else list(columns)
    return _find_result_class(directory, allow_incomplete)._load_directory(directory, **options)


@validate_arguments
def report(path: PathLike, *, allow_incomplete: bool = False) -> Path:
    """Rebuild `report.html` in a results directory, and return the page's path.

    Parameters
    ----------
    path
        The directory.
    allow_incomplete
        Report on the finished trials of a run that failed or was interrupted.
    """
    directory = resolve_results_directory(resolve_user_path(path))
    result_class = _find_result_class(directory, allow_incomplete)
    with reserve_directory(directory):
        replace_text(directory, REPORT_FILE, result_class._rebuild_report(directory))
    return directory / REPORT_FILE


def _find_result_class(directory: Path, allow_incomplete: bool) -> type[StoredResult]:
    kind = read_manifest(directory, allow_incomplete=allow_incomplete).kind
    if kind == INCOMPLETE_KIND:
        return Result
    if kind not in _RESULT_CLASSES:
        raise InputError(
            f"{directory} holds the output of {kind!r}, whose files are opened directly. "
            f"Name a directory from one of: {', '.join(_RESULT_CLASSES)}."
        )
    return _RESULT_CLASSES[kind]()
