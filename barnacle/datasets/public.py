"""Where the public data is kept, and the families that are kept for reporting."""

import os
from pathlib import Path

import platformdirs

RFAM = "rfam/Rfam.seed.gz"
BENCHMARK_LIST = "coconet/families.tsv"
EXTRA_LIST = "extra/families.tsv"
PDB_LIST = "pdb/families.tsv"
RIBOSOME_LIST = "pdb/ribosomes.tsv"
FAMILY_LISTS = (BENCHMARK_LIST, EXTRA_LIST, PDB_LIST, RIBOSOME_LIST)
PROFILES = "ribonanza/train.csv.gz"
VALIDATION_PROFILES = "ribonanza/valid.csv.gz"

# The test families of the CoCoNet benchmark, then two that are nearly the same molecules as test cases.
HELD_OUT = frozenset(
    f"RF{number:05}"
    for number in (
        *(1, 8, 17, 23, 27, 102, 166, 174, 207, 209, 210, 374, 480, 500, 634, 1073, 1381, 1704, 1727, 1739),
        *(1857, 1998, 2012),
        *(169, 2001),
    )
)


def data_folder() -> Path:
    """BARNACLE_DATA, or else the user's own: ~/.local/share/barnacle-rna on Linux. It need not exist."""
    return Path(os.environ.get("BARNACLE_DATA") or platformdirs.user_data_path("barnacle-rna")).expanduser()


def cache_folder() -> Path:
    """For what can be made again. BARNACLE_CACHE, or else ~/.cache/barnacle-rna on Linux. It need not exist."""
    return Path(os.environ.get("BARNACLE_CACHE") or platformdirs.user_cache_path("barnacle-rna")).expanduser()


def found(*names: str) -> tuple[Path, ...]:
    """Those of these files that the data folder holds."""
    return tuple(path for name in names if (path := data_folder() / name).exists())
