"""A model's prediction for one RNA: its table of contacts, and its files."""

import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from barnacle.contacts.config import MIN_SEPARATION
from barnacle.contacts.model import ContactModel
from barnacle.contacts.requests import (
    TYPED_INPUT,
    AlignmentLike,
    ProbingLike,
    Request,
    check_text_or_path,
    only_request,
)
from barnacle.datasets.search import RfamSearch, is_shallow
from barnacle.errors import require
from barnacle.io.files import file_name
from barnacle.io.scores import CONTACTS_ENDING
from barnacle.io.table_writing import open_for_polars
from barnacle.structure.exports import export_files
from barnacle.structure.folder import Content, place_files
from barnacle.structure.plot import contact_png
from barnacle.structure.prediction import Prediction


@dataclass(frozen=True)
class ContactMap(Prediction):
    @classmethod
    def of(cls, request: Request, model: ContactModel, model_path: Path | None = None) -> Self:
        alignment, source = request.alignment, request.source
        if not model.takes_hints:
            require(
                not request.explicit_hints, "this contact model takes no structure or probing; the shipped one does"
            )
            source = replace(source, secondary="")
        predicted = model.predict(alignment, probing=request.probing)
        named = str(model_path.absolute()) if model_path else ""
        return cls(
            alignment.name,
            alignment.query,
            predicted.probabilities,
            predicted.helix,
            predicted.effective_depth,
            predicted.base_pairs,
            predicted.distogram,
            model.card.cutoff,
            replace(source, depth=alignment.depth, set_aside=predicted.set_aside, model=named),
            request.first_number,
        )

    def table(self) -> pl.DataFrame:
        """Every pair with j - i >= 5, in the query's numbering, best first."""
        i, j = np.triu_indices(len(self.query), MIN_SEPARATION)
        bases = pl.Series(list(self.query), dtype=pl.Enum(sorted(set(self.query))))
        columns = {"i": i + self.first_number, "j": j + self.first_number, "base_i": bases[i], "base_j": bases[j]}
        columns |= {"probability": self.probabilities[i, j], "outside_helix": (~self.helix[i, j]).view(np.uint8)}
        return pl.DataFrame(columns).sort("probability", descending=True, maintain_order=True)

    def _write_table(self, path: Path) -> None:
        with open_for_polars(path) as file:
            self.table().write_csv(file, separator="\t", float_precision=6)

    def save(
        self,
        folder: Path | str,
        name: str | None = None,
        export: Collection[str] = (),
        *,
        picture: bool = True,
        top: int | None = None,
        structure: Path | str | None = None,
        chain: str | None = None,
        keep: Collection[Path] = (),
    ) -> Path:
        """Write the files of `barnacle predict`, all or none, and return the table's path.

        The options are the command's. `keep` names further files that must stay as they are.
        """
        known = Path(structure) if structure else None
        files: dict[str, Content] = {
            CONTACTS_ENDING: self._write_table,
            **export_files(self, [export] if isinstance(export, str) else export, top, known, chain),
            **({".contacts.png": contact_png(self)} if picture else {}),
        }
        record = {
            "name": self.name,
            **asdict(self.source),
            "sequence": self.query,
            "first_number": self.first_number,
            "effective_depth": round(self.effective_depth, 1),
            "confidence": round(self.confidence, 3),
            "contacts_crc32": zlib.crc32(np.ascontiguousarray(self.probabilities).data),
        }
        inputs = map(Path, (self.source.input, self.source.secondary, self.source.probing, structure or ""))
        return place_files(Path(folder), name or file_name(self.name), files, record, [*keep, *inputs])[CONTACTS_ENDING]


def predict_contacts(
    alignment: AlignmentLike,
    model: ContactModel | Path | str | None = None,
    query: Path | str | None = None,
    *,
    search: bool | None = None,
    align: bool = False,
    secondary: Path | str | None = None,
    probing: ProbingLike | None = None,
    first_number: int = 1,
) -> ContactMap:
    """Predict the contacts and the structure of one RNA. Unusable input, of any type, raises `InputError`.

    Args:
        alignment: A file; one sequence as a str, `Seq` or `SeqRecord`; or aligned sequences, as a list of those or a
            `MultipleSeqAlignment`.
        model: A model's file or run directory, or a loaded `ContactModel` to share among calls. By default the
            shipped model.
        query: A row's name, or a FASTA file with its sequence. By default the first row.
        search: Whether to search Rfam if there are few homologs. By default it is searched, once fetched, unless
            `alignment` is a file.
        align: Whether the rows are unaligned homologs, to be aligned to the query.
        secondary: A known secondary structure, as a file or a dot-bracket string.
        probing: Reactivities: a file, a directory of files named after the RNAs, an array [length] with NaN for no
            data, or such arrays by reagent name.
        first_number: The number of the query's first nucleotide in the outputs.
    """
    request = only_request(alignment, query, align).with_hints(secondary, probing, first_number)
    if (request.source.input == TYPED_INPUT if search is None else search) and is_shallow(request.alignment):
        rfam = RfamSearch.default()
        require(rfam or not search, "there is no Rfam to search; `barnacle fetch` downloads it")
        request = request.with_relatives(rfam) if rfam else request
    if isinstance(model, ContactModel):
        return ContactMap.of(request, model)
    check_text_or_path("model", model)
    return ContactMap.of(request, ContactModel.load(model), Path(model) if model else None)
