"""The options that say what to predict from, which predict and compare share."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

from barnacle.commands.options import Hardware
from barnacle.errors import naming

if TYPE_CHECKING:
    from barnacle.contacts.prediction import ContactMap
    from barnacle.contacts.requests import Request
    from barnacle.datasets.search import RfamSearch


@dataclass(frozen=True)
class Inputs:
    query: str | None = None
    """A row's name, or a FASTA file with the query's sequence. By default the first row."""
    align: bool = False
    """The input holds unaligned relatives: align them to the query."""
    no_search: bool = False
    """Do not search Rfam for relatives of an input that has few."""
    secondary: str | None = None
    """A known secondary structure, as a hint: a dot-bracket string, or a dot-bracket, CT or BPSEQ file."""
    probing: Path | None = None
    """SHAPE or DMS reactivities, as a hint: a file, or a directory with a NAME.shape or the like for each RNA."""
    first_number: int = 1
    """The number of the query's first nucleotide, in every output but CASP and SimRNA files."""


InputOptions = Annotated[Inputs, tyro.conf.arg(name="")]
PLAIN_INPUTS = Inputs()


class Predictor:
    """A model and a search, which all the RNAs of a command share."""

    def __init__(self, model: Path | None, inputs: Inputs, hardware: Hardware) -> None:
        from barnacle.contacts.model import ContactModel

        self.inputs, self.model_path, self.profiles = inputs, model, None
        if inputs.probing:
            from barnacle.contacts.probing_hints import ProfileFiles

            self.profiles = ProfileFiles(inputs.probing)
        self.runner = hardware.runner(partial(ContactModel.load, model))

    def __call__(self, request: "Request") -> "ContactMap":
        from barnacle.contacts.prediction import ContactMap
        from barnacle.datasets.search import is_shallow

        inputs = self.inputs
        with naming(request.alignment.name):
            request = request.with_hints(inputs.secondary, self.profiles, inputs.first_number)
            if not inputs.no_search and is_shallow(request.alignment) and self.search:
                request = request.with_relatives(self.search)
            return self.runner.run(partial(ContactMap.of, request, model_path=self.model_path))

    @cached_property
    def search(self) -> "RfamSearch | None":
        from barnacle.datasets.search import RfamSearch

        search = RfamSearch.default()
        if search is None:
            print("few relatives: after `barnacle fetch`, a search of Rfam would add a family's rows and structure")
        return search
