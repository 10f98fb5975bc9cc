"""The manifest metadata and the trials table of a saved confidence analysis."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv
from pydantic import BaseModel

from boundedbayes.analyses.confidence_statistics import PREDICTORS, Level, format_wording_pair
from boundedbayes.data.dataset import RowUsage
from boundedbayes.storage.formula_escaping import unescape_formulas
from boundedbayes.storage.manifest import create_corruption_error

TRIALS_FILE = "trials.parquet"


class ConfidenceMetadata(BaseModel):
    """The analysis's keys in `run.json`. Release 0.2.0 omits those that have a default."""

    name: str
    noise: float
    simulated: bool
    level: Level = "concept"
    usage: RowUsage | None = None
    notes: tuple[str, ...] = ()
    has_concepts: bool = True


def read_csv_trials(directory: Path, *, is_simulated: bool) -> pd.DataFrame:
    """The trials of a directory that has only CSV files, as release 0.2.0 wrote it."""
    column_types = {
        "participant": pa.int32() if is_simulated else pa.string(),
        "wording": pa.string(),
        "concept": pa.string(),
        "trial": pa.int32(),
        **dict.fromkeys(("confidence", *PREDICTORS, "ideal_correct"), pa.float64()),
    }
    trials = _read_csv(directory / "trials.csv", column_types)
    if not is_simulated:
        trials["participant"] = pd.Categorical(
            trials["participant"], trials["participant"].unique()
        )
    # The order of wordings determines the random halves. wordings.csv lists each pair in that
    # order, so a wording's index is the number of pairs in which it is second.
    pairs = set(_read_csv(directory / "wordings.csv", {"wordings": pa.string()})["wordings"])
    wordings = trials["wording"].unique()
    wording_order = sorted(
        wordings,
        key=lambda second: sum(format_wording_pair(first, second) in pairs for first in wordings),
    )
    return trials.astype({"wording": pd.CategoricalDtype(wording_order), "concept": "category"})


def _read_csv(path: Path, column_types: dict[str, pa.DataType]) -> pd.DataFrame:
    """The columns in `column_types`. Strings such as 007, NA and -load keep their spelling."""
    try:
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(
                column_types=column_types, include_columns=list(column_types)
            ),
        )
    except (OSError, pa.ArrowException) as error:
        problem = f"{path.name} cannot be read ({error})"
        raise create_corruption_error(path.parent, problem) from None
    frame: pd.DataFrame = table.to_pandas()
    for name, column_type in column_types.items():
        if column_type == pa.string():
            frame[name] = unescape_formulas(frame[name])
    return frame
