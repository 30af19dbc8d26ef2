"""The files that a prediction is written as. What only some of them need is imported when they are asked for."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from barnacle.errors import require

if TYPE_CHECKING:
    from barnacle.structure.prediction import Prediction

Format = Literal["pdb", "cif", "html", "svg", "pdf", "ct", "casp", "simrna", "rosetta", "pymol", "chimerax"]
_RESTRAINTS = {"casp", "simrna", "rosetta"}
_MODELS = {"pdb", "cif"}
_VIEWERS = {"pymol", "chimerax"}


def check_request(formats: Collection[str], top: int | None, structure: Path | None) -> None:
    for name in formats:
        require(name in get_args(Format), f"cannot export {name!r}; choose from {', '.join(get_args(Format))}")
    drawn = not _VIEWERS.isdisjoint(formats)
    require(drawn == bool(structure), "--structure goes with --export pymol or chimerax, and they need it")
    require(top is None or top >= 1, "--top must be at least 1")


def check_model(formats: Collection[str], predicts_distances: bool) -> None:
    require(
        predicts_distances or _MODELS.isdisjoint(formats),
        "this contact model predicts no distances, so it gives no 3D model; the shipped one does",
    )


def check_numbering(formats: Collection[str], first_number: int, length: int) -> None:
    last = first_number + length - 1
    require(
        "pdb" not in formats or (first_number >= -999 and last <= 9999),
        f"the PDB format cannot number residues from {first_number} to {last}; use --export cif",
    )


def export_files(
    prediction: "Prediction",
    formats: Collection[str] = (),
    top: int | None = None,
    structure: Path | None = None,
    chain: str | None = None,
) -> dict[str, bytes]:
    """The secondary structure, the interactions and these formats, by their files' endings."""
    from barnacle.structure import restraints
    from barnacle.structure.prediction import one_line

    check_request(formats, top, structure)
    name, secondary = one_line(prediction.name), prediction.secondary
    files = {
        ".dbn": _text([f">{name}", prediction.query, secondary.dot_bracket()]),
        ".interactions.tsv": _text(_interaction_lines(prediction)),
    }
    if "ct" in formats:
        files[".ct"] = secondary.connectivity_table(name, prediction.query, prediction.first_number).encode()
    contacts = restraints.choose_contacts(prediction, top) if (_RESTRAINTS | _VIEWERS) & set(formats) else []
    if "casp" in formats:
        files[".contacts.rr"] = _text(restraints.casp_lines(prediction, contacts))
    if "simrna" in formats:
        files[".contacts.simrna"] = _text(restraints.simrna_lines(prediction, contacts))
    if "rosetta" in formats:
        files[".contacts.cst"] = _text(restraints.rosetta_lines(prediction, contacts))
    if structure:
        from barnacle.structure.conformers import read_first_conformer
        from barnacle.structure.viewers import Drawing

        drawing = Drawing(read_first_conformer(structure, prediction.query, chain), contacts, prediction.cutoff)
        files |= {".contacts.pml": _text(drawing.pymol())} if "pymol" in formats else {}
        files |= {".contacts.pb": _text(drawing.chimerax())} if "chimerax" in formats else {}
    if _MODELS & set(formats):
        from barnacle.structure.modelling.model import AtomicModel

        check_model(formats, prediction.distogram is not None)
        check_numbering(formats, prediction.first_number, len(prediction.query))
        model = AtomicModel.of(prediction)
        files |= {".pdb": model.pdb().encode()} if "pdb" in formats else {}
        files |= {".cif": model.cif().encode()} if "cif" in formats else {}
    return files | (_figure_files(prediction, formats) if {"html", "svg", "pdf"} & set(formats) else {})


def _figure_files(prediction: "Prediction", formats: Collection[str]) -> dict[str, bytes]:
    from barnacle.structure.figures import figure_bytes, map_figure, secondary_figure
    from barnacle.structure.page import page

    figures = {".secondary": secondary_figure(prediction), ".contacts": map_figure(prediction)}
    files = {f"{ending}.pdf": figure_bytes(figure, "pdf") for ending, figure in figures.items() if "pdf" in formats}
    if {"html", "svg"} & set(formats):
        drawn = {f"{ending}.svg": figure_bytes(figure, "svg") for ending, figure in figures.items()}
        files |= drawn if "svg" in formats else {}
        files |= {".html": page(prediction, *drawn.values()).encode()} if "html" in formats else {}
    return files


def _interaction_lines(prediction: "Prediction") -> list[str]:
    lines = ["start_i\tend_i\tstart_j\tend_j\tprobability\tdescription"]
    for (first, second, _), probability, description in prediction.interactions:
        numbers = [position + prediction.first_number for position in (first[0], first[-1], second[0], second[-1])]
        lines.append("\t".join([*map(str, numbers), f"{probability:.3f}", description]))
    return lines


def _text(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
