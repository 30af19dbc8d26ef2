"""Predicted reactivities as tables, competition submissions, .shape files and genome browser tracks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray
from xopen import xopen

from barnacle.io.outputs import create_output
from barnacle.io.sequences import Entry
from barnacle.io.table_writing import inert_cells, open_for_polars
from barnacle.rna.alphabet import LETTERS, decode
from barnacle.rna.probing import DEFAULT_REAGENTS

Predicted = Sequence[tuple[Entry, NDArray[np.float32]]]


def profile_table(predicted: Predicted, reagents: Sequence[str], width: int) -> pl.DataFrame:
    """A row for each reagent, in the layout of the competition's training data."""
    values = np.full((len(predicted), len(reagents), width), np.nan, np.float32)
    for row, (_, reactivities) in zip(values, predicted, strict=True):
        row[:, : reactivities.shape[1]] = reactivities
    labels = {
        "sequence_id": [entry.name for entry, _ in predicted for _ in reagents],
        "sequence": [decode(entry.tokens) for entry, _ in predicted for _ in reagents],
        "experiment_type": [f"{name}_MaP" if name in DEFAULT_REAGENTS else name for name in reagents] * len(predicted),
    }
    columns = [f"reactivity_{position:04}" for position in range(1, width + 1)]
    numbers = pl.DataFrame(values.reshape(-1, width).T.copy(), columns, orient="col", nan_to_null=True)
    return pl.DataFrame(labels).hstack(numbers)


def position_table(predicted: Predicted, reagents: Sequence[str]) -> pl.DataFrame:
    """A row for each position."""
    lengths = [len(entry.tokens) for entry, _ in predicted]
    values = np.concatenate([reactivities for _, reactivities in predicted], axis=1)
    labels = {
        "sequence_id": pl.Series([entry.name for entry, _ in predicted]).gather(
            np.repeat(range(len(lengths)), lengths)
        ),
        "position": np.concatenate([np.arange(1, length + 1) for length in lengths]),
        "base": pl.Series(list(LETTERS)).gather(np.concatenate([entry.tokens for entry, _ in predicted])),
    }
    columns = {f"reactivity_{name}": row for name, row in zip(reagents, values, strict=True)}
    return pl.DataFrame(labels | columns, nan_to_null=True)


def submission_table(predicted: Predicted) -> pl.DataFrame:
    ids = np.concatenate([(entry.first_id or 0) + np.arange(len(entry.tokens)) for entry, _ in predicted])
    shape, dms = np.concatenate([reactivities[:2] for _, reactivities in predicted], axis=1)
    return pl.DataFrame({"id": ids, "reactivity_DMS_MaP": dms, "reactivity_2A3_MaP": shape})


def serialize_table(frame: pl.DataFrame, separator: str, include_header: bool = True) -> bytes:
    """`frame` as delimited text, in which no cell is a spreadsheet formula."""
    return inert_cells(frame).write_csv(include_header=include_header, separator=separator, float_precision=4).encode()


@contextmanager
def table_writer(path: Path) -> Iterator[Callable[[pl.DataFrame], None]]:
    """Takes the table in pieces, and leaves it whole or not at all."""
    with create_output(path) as temporary_path:
        if path.suffix == ".parquet":
            with TemporaryDirectory(dir=temporary_path.parent, prefix=".", suffix=".partial") as directory:
                pieces: list[Path] = []

                def write_piece(frame: pl.DataFrame) -> None:
                    pieces.append(Path(directory, f"{len(pieces)}.parquet"))
                    with open_for_polars(pieces[-1]) as piece_file:
                        frame.write_parquet(piece_file)

                yield write_piece
                with open_for_polars(temporary_path) as parquet_file:
                    pl.scan_parquet(pieces, glob=False).sink_parquet(parquet_file)
            return
        with xopen(temporary_path, "wb", format="gz" if path.suffix == ".gz" else None, threads=0) as file:
            separator, first = "\t" if ".tsv" in path.suffixes else ",", True

            def write_text(frame: pl.DataFrame) -> None:
                nonlocal first
                file.write(serialize_table(frame, separator, include_header=first))
                first = False

            yield write_text


def shape_text(reactivities: NDArray) -> str:
    """As RNAfold --shape reads it."""
    return "".join(f"{position} {value:.4f}\n" for position, value in enumerate(reactivities, start=1))


def track_text(kind: str, name: str, reactivities: NDArray) -> str:
    """One sequence's part of a track. bedGraph counts from 0 and leaves out the end; WIG counts from 1."""
    if kind == "wig":
        return f"fixedStep chrom={name} start=1 step=1\n" + "".join(f"{value:.4f}\n" for value in reactivities.tolist())
    return "".join(f"{name}\t{n}\t{n + 1}\t{value:.4f}\n" for n, value in enumerate(reactivities.tolist()))
