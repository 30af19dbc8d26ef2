"""A family list from a plain folder of PDB and mmCIF files."""

from pathlib import Path

import polars as pl

from barnacle.display import say
from barnacle.errors import require
from barnacle.io.families import TRAIN
from barnacle.io.files import file_name, stem, write_whole
from barnacle.io.structures import nucleotides, read_structure

_ENDINGS = (".pdb", ".ent", ".cif", ".mmcif")
_SHORTEST = 20  # nt


def structure_files(folder: Path) -> list[Path]:
    """Compressed or not, in the folder and below it."""
    visible = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith("."))
    files = sorted(path for path in visible if {suffix.lower() for suffix in path.suffixes[-2:]} & set(_ENDINGS))
    require(files, f"{folder}: no file in it ends in {', '.join(_ENDINGS)}")
    return files


def list_structures(folder: Path, out: Path) -> Path:
    """Write a list into `out`, with a query for each RNA chain. Copies of a chain within a file count once."""
    rows: list[dict[str, str]] = []
    for path in structure_files(folder):
        chains = {chain.name: "".join(each.base for each in nucleotides(chain)) for chain in read_structure(path)[0]}
        distinct = {query: chain for chain, query in reversed(chains.items()) if len(query) >= _SHORTEST}
        if not distinct:
            say(f"{path} is left out: it has no RNA chain of {_SHORTEST} nt or more")
        for query, chain in reversed(distinct.items()):
            name = f"{len(rows) + 1}_{file_name(f'{stem(path)}_{chain}')}"
            write_whole(out / f"{name}.fasta", f">{name}\n{query}\n".encode())
            rows.append(
                {"name": name, "split": TRAIN, "alignment": f"{name}.fasta", "structure": str(path), "chain": chain}
            )
    require(rows, f"{folder}: none of its files has an RNA chain of {_SHORTEST} nt or more")
    write_whole(out / "families.tsv", pl.DataFrame(rows).write_csv(separator="\t").encode())
    return out / "families.tsv"
