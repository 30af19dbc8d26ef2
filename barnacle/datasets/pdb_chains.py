"""The labelled chains beyond the benchmark: fetched from the Protein Data Bank, and placed in their Rfam seeds.

pdb_chains.tsv names each as ENTRY_CHAIN, where ENTRY is a classic PDB ID (1abc) or an extended one (pdb_00001abc).
The PDB revises its files, so they have no lasting checksum. A chain is known instead by the CRC-32 of its resolved
sequence, which also finds it where its name has changed.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import gemmi

from barnacle.datasets.downloads import (
    RemoteFileNotFoundError,
    checking,
    compressed,
    download_file,
    read_catalogue,
    write_family_list,
)
from barnacle.datasets.public import EXTRA_LIST, PDB_LIST, RIBOSOME_LIST
from barnacle.datasets.search import RfamSearch
from barnacle.display import progress_bar
from barnacle.errors import require
from barnacle.io.files import write_whole
from barnacle.io.structures import nucleotides, read_chain, read_structure
from barnacle.rna.alphabet import decode, encode
from barnacle.rna.residue import Residue

PDB_URL = "https://files.rcsb.org/download"

_LISTS = {"extra": EXTRA_LIST, "pdb": PDB_LIST, "pdb/ribosomes": RIBOSOME_LIST}
_CHAIN = "A"  # the name of every kept chain
_CLASSIC_ID_PREFIX = "pdb_0000"  # turns a classic PDB ID into an extended one
_DOWNLOADS_AT_ONCE = 4
_LENGTH_TOLERANCE = 0.1  # of a chain that is taken by its name, since its sequence is not the listed one

Chain = Mapping[str, str]  # a row of pdb_chains.tsv


def fetch_chains(folder: Path, url: str, rfam: Path) -> list[Path]:
    """Each list is written last, so a list that is there is whole."""
    lists: dict[Path, list[Chain]] = defaultdict(list)
    for row in read_catalogue("pdb_chains.tsv"):
        lists[folder / _LISTS[row["list"]]].append(row)
    missing = {path: chains for path, chains in lists.items() if not path.exists()}
    search = RfamSearch(rfam)
    for path, chains in missing.items():
        _fetch_structures(path.parent, chains, url)
        present = [chain for chain in chains if _structure(path.parent, chain).exists()]
        require(present, f"{url}: none of the entries of {path.relative_to(folder)} is there")
        with progress_bar("aligning", len(present)) as show:
            rows = []
            for done, chain in enumerate(present):
                show(done, chain["name"])
                rows.append(_align(path.parent, chain, search))
        write_family_list(path, rows)
    return list(lists)


def _structure(folder: Path, chain: Chain) -> Path:
    return folder / f"structures/{chain['name']}.cif.gz"


def _fetch_structures(folder: Path, chains: Sequence[Chain], url: str) -> None:
    entries = defaultdict(list)
    for chain in chains:
        if not _structure(folder, chain).exists():
            entries[chain["name"].rpartition("_")[0].lower().removeprefix(_CLASSIC_ID_PREFIX)].append(chain)
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool, progress_bar("PDB entries", len(entries)) as show:
        results = pool.map(lambda pdb_id: _fetch_entry(folder, entries[pdb_id], url, pdb_id), entries)
        for done, notes in enumerate(results):
            show(done + 1, "")
            for note in notes:
                print(note)


def _download_entry(base_url: str, pdb_id: str, path: Path) -> str:
    """Download entry `pdb_id` from `base_url` to `path`, and return its URL.

    A server may name an entry that has a classic ID in either form, so the extended one is tried after HTTP 404.
    """
    url = f"{base_url.rstrip('/')}/{pdb_id}.cif.gz"
    try:
        download_file(url, path)
    except RemoteFileNotFoundError:
        if pdb_id.startswith("pdb_"):
            raise
        return _download_entry(base_url, _CLASSIC_ID_PREFIX + pdb_id, path)
    return url


def _fetch_entry(folder: Path, chains: Sequence[Chain], base_url: str, pdb_id: str) -> list[str]:
    """Keep these chains, each in a file of its own, since a ribosome's entry has a hundred. Returns what to tell."""
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "entry.cif.gz")
        try:
            source = _download_entry(base_url, pdb_id, path)
        except RemoteFileNotFoundError as error:
            return [f"left out {chain['name']}: {error}" for chain in chains]
        model = checking(source, path, read_structure)[0]
    notes = []
    for chain in chains:
        found, exact = _find(model, chain)
        if found is None:
            notes.append(f"left out {chain['name']}: no chain of {source} has its sequence, or its name and length")
            continue
        if not exact:
            notes.append(f"{chain['name']}: its sequence is not quite the one that the shipped model was trained on")
        write_whole(_structure(folder, chain), compressed(_as_mmcif(found, chain["name"]).encode()))
    return notes


def _find(model: gemmi.Model, chain: Chain) -> tuple[gemmi.Chain | None, bool]:
    """The chain with the listed sequence, or else with the listed name and about its length; and which it was."""
    name, length = chain["name"].rpartition("_")[2], int(chain["length"])
    nearest = None
    # Copies of one molecule differ in conformation, so the named one goes first. Some listed names lost their case.
    for candidate in sorted(model, key=lambda each: (each.name != name, each.name.lower() != name.lower())):
        sequence = _sequence(nucleotides(candidate))
        if sequence_checksum(sequence) == chain["crc32"]:
            return candidate, True
        named = candidate.name.lower() == name.lower()
        if nearest is None and named and abs(len(sequence) - length) <= _LENGTH_TOLERANCE * length:
            nearest = candidate
    return nearest, False


def sequence_checksum(sequence: str) -> str:
    return f"{zlib.crc32(sequence.encode()):08x}"


def _sequence(residues: Sequence[Residue]) -> str:
    return "".join(residue.base for residue in residues)


def _as_mmcif(chain: gemmi.Chain, name: str) -> str:
    structure, model = gemmi.Structure(), gemmi.Model(1)
    model.add_chain(chain).name = _CHAIN
    structure.add_model(model)
    structure.name = name
    structure.remove_waters()
    structure.setup_entities()
    return structure.make_mmcif_document().as_string()


def _align(folder: Path, chain: Chain, search: RfamSearch) -> dict[str, str]:
    """Write the chain's alignment, whose query is its resolved residues, and return its row of the list."""
    name, family = chain["name"], chain["family"]
    path = folder / f"alignments/{name}.fasta.gz"
    if not path.exists():
        query = encode(_sequence(read_chain(_structure(folder, chain), _CHAIN)))
        rows = search.in_family(query, family).tokens if chain["in_seed"] else query[None]
        text = "".join(f">{f'{family}_{n}' if n else name}\n{decode(row)}\n" for n, row in enumerate(rows))
        write_whole(path, compressed(text.encode()))
    return {
        "name": name,
        "split": "train",
        "family": family,
        "group": chain["group"] or family or name,
        "alignment": path.relative_to(folder).as_posix(),
        "structure": _structure(folder, chain).relative_to(folder).as_posix(),
        "chain": _CHAIN,
    }
