"""Downloading Rfam, the contact benchmark and reactivities into the data folder."""

import hashlib
from pathlib import Path
from tempfile import TemporaryDirectory

from barnacle.datasets.downloads import (
    RemoteFileNotFoundError,
    checking,
    compressed,
    content,
    download_file,
    read_catalogue,
    write_family_list,
)
from barnacle.datasets.public import BENCHMARK_LIST, RFAM
from barnacle.display import progress_bar
from barnacle.errors import InputError, naming, require
from barnacle.io.alignments import read_alignment, read_alignments
from barnacle.io.files import replacing, write_whole
from barnacle.io.profiles import read_profiles
from barnacle.io.structures import read_chain
from barnacle.rna.mapping import place_on_query

RFAM_URL = "https://ftp.ebi.ac.uk/pub/databases/Rfam/14.9/Rfam.seed.gz"
COCONET_URL = "https://raw.githubusercontent.com/KIT-MBS/coconet/5716c08"
RIBONANZA_URL = "https://raw.githubusercontent.com/DasLab/DataPrepRibonanzaKaggle2023/7a1c060"
ETERNABENCH_URL = "https://raw.githubusercontent.com/eternagame/EternaBench/3f68978"

_SETS = {"RNA_DATASET": "train", "RNA_TESTSET": "test"}
_LISTS = ("CCNListOfMSAFiles.txt", "CCNListOfPDBFiles.txt", "CCNListOfPDBChains.txt")
_DISCARDED = "RF00163"  # as in the BARNACLE paper
_OVERLAP = ("RF00169", "RF02001_2")  # nearly the same molecules as the test cases RF01857 and RF01998
_GROUPS = {"RF00606_1": "RF02695", "RF00061_2": "RF02695"}  # one molecule under three accessions
_RIBONANZA = {  # one run of each library; the others are published as raw counts only
    "PK50": "example/data_sets/kaggle2023_example/test_public_leaderboard/test_PK50_Wu_Twist",
    "PK90": "example/data_sets/kaggle2023_example/test_private_leaderboard/test_PK90_Twist_epPCR",
}
_ETERNABENCH = "data/ChemMappingPreprocessing/raw_rdats"


def fetch_rfam(folder: Path, url: str) -> Path:
    path = folder / RFAM
    if not path.exists():
        with replacing(path) as scratch:
            download_file(url, scratch, show_progress=True)
            checking(url, scratch, lambda file: sum(1 for _ in read_alignments(file)))
    return path


def fetch_benchmark(folder: Path, url: str) -> Path:
    """The list is written last, and names only families whose alignment and structure were read and agree."""
    path = folder / BENCHMARK_LIST
    if path.exists():
        return path
    entries = [(source, *entry) for source in _SETS for entry in _entries(f"{url.rstrip('/')}/{source}")]
    rows = []
    with progress_bar("benchmark", len(entries)) as show:
        for done, (source, name, entry, chain) in enumerate(entries):
            show(done, name)
            accession = name.split("_")[0]
            row = {
                "name": name,
                "split": "overlap" if name in _OVERLAP else _SETS[source],
                "family": accession,
                "group": _GROUPS.get(name, accession),
                "alignment": f"alignments/{name}.fasta.gz",
                "structure": f"structures/{entry}_{chain}.pdb.gz",
                "chain": chain,
            }
            files = {
                path.parent / row["alignment"]: f"{url.rstrip('/')}/{source}/MSA/{name}.faclean",
                path.parent / row["structure"]: f"{url.rstrip('/')}/{source}/PDBFiles/{entry}.pdb",
            }
            try:
                _fetch_family(name, chain, files)
            except RemoteFileNotFoundError as error:
                print(f"left out {name}: {error}")
            else:
                rows.append(row)
    require(rows, f"{url}: none of the listed families is there")
    write_family_list(path, rows)
    return path


def _entries(url: str) -> list[tuple[str, ...]]:
    names, entries, chains = (content(f"{url}/{name}").decode(errors="replace").split() for name in _LISTS)
    require(len(names) == len(entries) == len(chains), f"{url}: its three lists differ in length")
    require(all(word.replace("_", "").isalnum() for word in names + entries + chains), f"{url}: not the benchmark")
    return [entry for entry in zip(names, entries, chains, strict=True) if entry[0] != _DISCARDED]


def _fetch_family(name: str, chain: str, files: dict[Path, str]) -> None:
    missing = {target: content(url) for target, url in files.items() if not target.exists()}
    for target, data in missing.items():
        write_whole(target, compressed(data))
    alignment, structure = files
    try:
        with naming(f"{name} as downloaded"):
            place_on_query(read_chain(structure, chain), read_alignment(alignment).query)
    except InputError:
        for target in missing:
            target.unlink()
        raise


def fetch_ribonanza(folder: Path, url: str) -> Path:
    for library, stem in _RIBONANZA.items():
        for reagent in ("2A3", "DMS"):
            path, source = folder / f"ribonanza/{library}_{reagent}.csv.gz", f"{url.rstrip('/')}/{stem}_{reagent}.csv"
            if not path.exists():
                with TemporaryDirectory() as scratch:
                    download_file(source, table := Path(scratch, "table.csv"))
                    checking(source, table, lambda file: sum(1 for _ in read_profiles(file)))
                    write_whole(path, compressed(table.read_bytes()))
    return folder / "ribonanza"


def fetch_eternabench(folder: Path, url: str) -> Path:
    for file in read_catalogue("eternabench.tsv"):
        path, source = folder / f"eternabench/{file['name']}.gz", f"{url.rstrip('/')}/{_ETERNABENCH}/{file['name']}"
        if path.exists():
            continue
        try:
            data = content(source)
        except RemoteFileNotFoundError as error:
            print(f"left out {file['name']}: {error}")
            continue
        require(hashlib.sha256(data).hexdigest() == file["sha256"], f"{source}: not the published file, by its SHA-256")
        write_whole(path, compressed(data))
    require((folder / "eternabench").exists(), f"{url}: none of EternaBench's files is there")
    return folder / "eternabench"
