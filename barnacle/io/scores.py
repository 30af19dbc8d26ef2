"""Tables of a score for each pair of positions: ours, and other methods'."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from barnacle.errors import InputError, naming, require

CONTACTS_ENDING = ".contacts.tsv"


def find_scores(folder: Path, name: str) -> Path | None:
    paths = (folder / f"{name}{ending}{zipped}" for ending in (CONTACTS_ENDING, ".tsv") for zipped in ("", ".gz"))
    return next((path for path in paths if path.exists()), None)


def read_scores(path: Path, length: int) -> NDArray[np.float64]:
    """A symmetric [length, length] from the 1-based columns i, j and score or probability.

    Pairs that are not listed rank last.
    """
    from barnacle.io.tables import LINE, numbers, read_table  # polars takes a while to import

    scores, listed = np.full((length, length), -np.inf), False
    with naming(path):
        for block in read_table(path, ["i", "j", "score"], ["i", "j", "probability"]):
            rows = numbers(block, ["i", "j", "score" if "score" in block.columns else "probability"])
            for row in np.flatnonzero(np.isnan(rows).any(1) | (rows[:, :2] != rows[:, :2].round()).any(1))[:1].tolist():
                raise InputError(f"line {block[LINE][row]}: a position or a score is not a number")
            low, high = rows[:, :2].min(), rows[:, :2].max()
            require(
                low >= 1 and high <= length,
                f"positions run from {low:g} to {high:g}, but the query's from 1 to {length}",
            )
            np.maximum.at(scores, tuple(rows[:, :2].T.astype(int) - 1), rows[:, 2])
            listed = True
        require(listed, "no scores in it")
    return np.maximum(scores, scores.T)
