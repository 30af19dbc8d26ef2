import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from barnacle.commands.inputs import PLAIN_INPUTS, InputOptions, Predictor
from barnacle.commands.options import ANY_HARDWARE, HardwareOptions, unused_name
from barnacle.errors import InputError, report, require
from barnacle.structure.exports import Format, check_model, check_numbering, check_request

if TYPE_CHECKING:
    from barnacle.contacts.prediction import ContactMap
    from barnacle.contacts.requests import Request

_SHOWN_LENGTH = 200  # nt, of a structure on the terminal
_SHOWN_INTERACTIONS = 5


def main(
    inputs: tuple[str, ...],
    /,
    out: Path = Path("out"),
    export: tuple[Format, ...] = (),
    each: bool = False,
    options: InputOptions = PLAIN_INPUTS,
    model: Path | None = None,
    top: int | None = None,
    structure: Path | None = None,
    chain: str | None = None,
    no_picture: bool = False,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Predict contacts, secondary structure and interactions: OUT/NAME.contacts.tsv, .dbn and .interactions.tsv.

    Args:
        inputs: Sequences, or files: FASTA, a2m, a3m, Stockholm or Clustal, compressed or not; - is standard input.
        out: The folder for the results.
        export: Also write a 3D model (pdb, cif), a page (html), figures (svg, pdf), CT, or restraints and scripts.
        each: The sequences of a file are unrelated: predict each on its own, and write OUT/NAME.summary.tsv.
        model: A run of launch.contacts, or its contacts.safetensors. By default the shipped model.
        top: Export this many of the likeliest contacts. By default those that carry the helices and interactions.
        structure: A PDB or mmCIF file to draw the contacts on, for pymol and chimerax.
        chain: Its chain. By default the first that matches the query.
        no_picture: Leave out the PNG.
    """
    require(inputs, "give at least one sequence or alignment")
    require(not (each and (options.align or options.query)), "--each goes with neither --align nor --query")
    check_request(export, top, structure)

    from barnacle.contacts.requests import Request
    from barnacle.io.files import file_name, stem
    from barnacle.structure.summary import Summary

    predictor = Predictor(model, options, hardware)
    check_model(export, predictor.runner.model.predicts_distances)
    untouched = [Path(path) for path in (*inputs, options.query) if path]
    taken: set[str] = set()
    batches: list[Iterable[Request | Exception]] = [
        _read_input(input_argument, options, each) for input_argument in inputs
    ]
    if predictor.profiles:  # a profile that is ambiguous must stop the first prediction too
        batches = [list(batch) for batch in batches]
        requests = (request for batch in batches for request in batch if isinstance(request, Request))
        predictor.profiles.check_batch(request.alignment for request in requests)
    errors = _ErrorReporter()
    for input_argument, batch in zip(inputs, batches, strict=True):
        summary = Summary()
        for request in batch:
            with errors.catch_errors(request.alignment.name if isinstance(request, Request) else input_argument):
                if isinstance(request, Exception):
                    raise request
                check_numbering(export, options.first_number, request.alignment.length)
                contacts = predictor(request)
                name = unused_name(file_name(contacts.name), taken)
                table = contacts.save(
                    out, name, export, picture=not no_picture, top=top, structure=structure, chain=chain, keep=untouched
                )
                _print_result(table, contacts, brief=each)
                if each:
                    summary.add(name, contacts)
        if summary.rows:
            with errors.catch_errors(input_argument):
                print(summary.save(out, unused_name(file_name(stem(Path(input_argument))), taken), untouched))
    if errors.count:
        sys.exit(1)


class _ErrorReporter:
    """Reports the failure of one input in one line, so that the other inputs are still predicted."""

    def __init__(self) -> None:
        self.count = 0

    @contextmanager
    def catch_errors(self, input_name: str) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:  # standard output is closed for all inputs
            raise
        except (InputError, OSError) as error:
            self.count += 1
            report(error)
        except Exception as error:
            self.count += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            location = f"{Path(frame.filename).name}:{frame.lineno}"
            report(RuntimeError(f"{input_name}: unexpected {type(error).__name__} at {location}: {error}"))


def _read_input(input_argument: str, options: InputOptions, each: bool) -> "Iterator[Request | Exception]":
    """Yield the requests of one input, and any exception that ends the reading."""
    from barnacle.contacts.requests import read_requests

    try:
        yield from read_requests(input_argument, options.query, each, options.align)
    except Exception as error:
        yield error


def _print_result(table: Path, contacts: "ContactMap", brief: bool) -> None:
    facts, source = contacts.facts(), contacts.source
    aside = f" ({source.set_aside} set aside as unrelated to the query)" if source.set_aside else ""
    print(
        f"{table}: {len(contacts.query)} nt, depth {source.depth}{aside}, "
        f"effective depth {contacts.effective_depth:.1f}, confidence {facts['confidence']}"
    )
    if brief:
        return
    headings = "family", "alternative", "known structure", "probing"
    lines = [f"{heading}: {facts[heading]}" for heading in headings if heading in facts]
    if len(contacts.query) <= _SHOWN_LENGTH:
        lines += [contacts.query, contacts.secondary.dot_bracket()]
        lines += [f"{source.alternative_structure} (alternative)"] if source.alternative else []
    lines += [f"{each.probability:.2f} {each.description}" for each in contacts.interactions[:_SHOWN_INTERACTIONS]]
    print(*(f"  {line}\n" for line in lines), sep="", end="")
