import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Literal

from barnacle.errors import InputError, report

Source = Literal["rfam", "coconet", "pdb", "ribonanza", "eternabench"]


def main(
    out: Path | None = None,
    only: tuple[Source, ...] = (),
    rfam_url: str | None = None,
    coconet_url: str | None = None,
    pdb_url: str | None = None,
    ribonanza_url: str | None = None,
    eternabench_url: str | None = None,
) -> None:
    """Download Rfam's seeds, the CoCoNet benchmark, further PDB chains and reactivities. What is there is kept.

    Args:
        out: The data folder. By default BARNACLE_DATA, or else ~/.local/share/barnacle-rna, where all commands look.
        only: Fetch just these; pdb needs rfam too. By default all; beside a mirror, rfam, coconet and what is mirrored.
        rfam_url: A mirror of Rfam.seed.gz.
        coconet_url: A mirror of the top folder of the benchmark's repository.
        pdb_url: A mirror's directory of files named like 1abc.cif.gz or pdb_00001abc.cif.gz.
        ribonanza_url: A mirror of the top folder of the repository DataPrepRibonanzaKaggle2023.
        eternabench_url: A mirror of the top folder of the repository EternaBench.
    """
    from barnacle.datasets import fetching, pdb_chains
    from barnacle.datasets.public import data_folder
    from barnacle.datasets.search import RfamSearch

    folder = out or data_folder()

    @cache
    def rfam() -> Path:
        path = fetching.fetch_rfam(folder, rfam_url or fetching.RFAM_URL)
        _ = RfamSearch(path).index  # made now, so that the first prediction does not wait for it
        return path

    sources: dict[Source, Callable[[], list[Path]]] = {
        "rfam": lambda: [rfam()],
        "coconet": lambda: [fetching.fetch_benchmark(folder, coconet_url or fetching.COCONET_URL)],
        "pdb": lambda: pdb_chains.fetch_chains(folder, pdb_url or pdb_chains.PDB_URL, rfam()),
        "ribonanza": lambda: [fetching.fetch_ribonanza(folder, ribonanza_url or fetching.RIBONANZA_URL)],
        "eternabench": lambda: [fetching.fetch_eternabench(folder, eternabench_url or fetching.ETERNABENCH_URL)],
    }
    mirrors = dict(zip(sources, (rfam_url, coconet_url, pdb_url, ribonanza_url, eternabench_url), strict=True))
    wanted = set(only or sources)
    if not only and any(mirrors.values()):  # who needs a mirror is unlikely to reach the other hosts
        wanted = {"rfam", "coconet", *(source for source, url in mirrors.items() if url)}
    failed = False
    for source in filter(wanted.__contains__, sources):
        try:
            print(*sources[source](), sep="\n")
        except InputError as error:  # one host that is down should not hold back the others
            report(error)
            failed = True
    if failed:
        sys.exit(1)
