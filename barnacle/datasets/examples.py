"""Small simulated inputs for every kind of run, so that one can be tried before any data is fetched.

They are simulated on first use and kept in the user's cache. Unlike a file inside a wheel or an image, that folder
is the same on the host and in a job's container. Run with a folder, this module writes the two that data/examples has.
"""

import sys
from pathlib import Path

import numpy as np

from barnacle.datasets import simulation
from barnacle.datasets.public import cache_folder
from barnacle.io.files import write_whole

CORPUS = "simulated_families.sto"
ALIGNMENT = "simulated_cloverleaf.fasta"
PROFILES = "simulated_profiles.csv"
FAMILY_LIST = "labelled/families.tsv"


def example(name: str) -> Path:
    """The path of CORPUS, ALIGNMENT, PROFILES or FAMILY_LIST."""
    folder = cache_folder().absolute() / "examples"
    if not all((folder / each).exists() for each in (CORPUS, ALIGNMENT, PROFILES, FAMILY_LIST)):
        write_alignments(folder)
        rng = np.random.default_rng(1)
        write_whole(folder / PROFILES, simulation.profile_table(60, 40, rng).encode())
        simulation.write_labelled((folder / FAMILY_LIST).parent, 15, rng, range(30, 50), range(5, 30), atoms=17)
    return folder / name


def write_alignments(folder: Path) -> None:
    rng = np.random.default_rng(0)
    write_whole(folder / CORPUS, simulation.stockholm_corpus(60, rng, range(30, 70), range(4, 16)).encode())
    cloverleaf = simulation.simulate("simulated", simulation.CLOVERLEAF, 100, rng)
    write_whole(folder / ALIGNMENT, simulation.as_fasta(cloverleaf).encode())


if __name__ == "__main__":
    write_alignments(Path(sys.argv[1]))
