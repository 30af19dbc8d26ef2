"""Which reactivity profile belongs to a query: from an array, a file, or a directory of files named after the RNAs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from barnacle.errors import InputError, naming, require
from barnacle.io.files import file_name, stem
from barnacle.io.profiles import Probing, get_transcript_name, read_measurements, read_probing
from barnacle.io.shape import normalised
from barnacle.rna.alignment import Alignment
from barnacle.rna.alphabet import Tokens
from barnacle.rna.probing import SHAPE, SHAPE_REAGENTS, looks_like_dms, reagent_name

# A directory of profiles often holds the sequences, structures and plots of the same names.
_PROFILE_SUFFIXES = (".shape", ".map", ".dms", ".txt", ".csv", ".tsv", ".rdat", ".xml", ".xlsx", ".parquet")


class ProfileFiles:
    """The file or the directory that the `probing` option names. A directory is listed once."""

    def __init__(self, path: Path) -> None:
        self.path, self._is_directory = path, path.is_dir()
        self._paths_by_name = defaultdict[str, list[Path]](list)
        for child in sorted(path.iterdir()) if self._is_directory else ():
            if child.name[len(stem(child)) :].lower().startswith(_PROFILE_SUFFIXES):
                for name in {stem(child), get_transcript_name(child)}:
                    self._paths_by_name[name].append(child)

    def read_profile(self, alignment: Alignment, first_number: int) -> tuple[Probing, Path]:
        """Return the profile of the query of `alignment`, numbered from `first_number`, and the file that held it."""
        paths = self._find_paths(alignment)
        expected_names = " or ".join(f"{name}.shape" for name in _list_names(alignment))
        require(paths, f"{self.path}: the directory has no profile named like {expected_names}")
        profiles = [(read_probing(path, alignment.query, first_number), path) for path in paths]
        return min(profiles, key=lambda profile: profile[0].reagent == "DMS")

    def check_batch(self, alignments: Iterable[Alignment]) -> None:
        """Raise `InputError` if a file that does not state its sequence would apply to different queries."""
        queries_by_path = defaultdict[Path, set[str]](set)
        for alignment in alignments:
            for path in self._find_paths(alignment):
                queries_by_path[path].add(alignment.query)
        for path, queries in queries_by_path.items():
            with naming(path):
                require(
                    len(queries) == 1 or all(profile.tokens is not None for profile in read_measurements(path)),
                    f"the profile does not state its sequence, so it cannot be matched to one of {len(queries)} "
                    "different sequences; give --probing a directory with one NAME.shape per sequence name",
                )

    def _find_paths(self, alignment: Alignment) -> list[Path]:
        if not self._is_directory:
            return [self.path]
        return next(filter(None, map(self._paths_by_name.get, _list_names(alignment))), [])


def convert_reactivities(reactivities: ArrayLike | Mapping[str, ArrayLike], query: Tokens) -> Probing:
    """Make a profile of `query` from an array, [length] with NaN for no data, or from arrays by reagent name.

    Placeholders, scale and an unnamed reagent are treated as in a .shape file. SHAPE is preferred to DMS.
    """
    reagent = ""
    if isinstance(reactivities, Mapping):
        by_reagent = {reagent_name(str(name)): values for name, values in reactivities.items()}
        reagent = next((name for name in (*SHAPE_REAGENTS, "DMS") if name in by_reagent), "")
        require(reagent, f"probing must have a SHAPE reagent or DMS among its keys, got {list(by_reagent)}")
        reactivities = by_reagent[reagent]
    try:
        values = np.ma.asarray(reactivities, np.float32).filled(np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"probing must be a path or an array of numbers, got {type(reactivities).__name__}") from error
    require(values.shape == query.shape, f"probing must have the query's shape {query.shape}, got {values.shape}")
    values = normalised(values)
    require(not np.isnan(values).all(), "probing has no measured position")
    is_dms = reagent == "DMS" if reagent else looks_like_dms(query, values)
    return Probing(values, "DMS" if is_dms else SHAPE)


def _list_names(alignment: Alignment) -> list[str]:
    """The input's name first, since the queries of different alignments are often named alike."""
    return [file_name(name) for name in (alignment.name, *alignment.query_name.split()[:1])]
