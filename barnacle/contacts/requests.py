"""From what a user gives to what a model reads: sequences or alignments, their relatives, and what is known of them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from barnacle.errors import InputError, naming, require
from barnacle.io.alignments import along_query, read_queries
from barnacle.io.dot_bracket import balanced_partners
from barnacle.io.files import is_file, stem
from barnacle.io.queries import Query
from barnacle.io.sequences import Entry, checked_sequence, read_entries, typed_sequence
from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP
from barnacle.rna.kinship import related_rows
from barnacle.structure.prediction import Source
from barnacle.structure.secondary import SecondaryStructure

if TYPE_CHECKING:
    from barnacle.contacts.probing_hints import ProfileFiles
    from barnacle.datasets.search import RfamSearch
    from barnacle.io.profiles import Probing
    from barnacle.io.sequence_objects import SequenceLike

type AlignmentLike = Path | SequenceLike | Iterable[SequenceLike]
type ProbingLike = Path | str | ArrayLike | Mapping[str, ArrayLike]

TYPED_INPUT = "typed"
_TYPED_NAME = "sequence"
_LARGEST_NUMBER = 10**9
_ALIGNMENT_SUFFIXES = {".sto", ".stk", ".stockholm", ".aln", ".clustal", ".a2m", ".a3m", ".afa"}
_MAX_UNRELATED_FRACTION = 0.9  # below 1, because a library of designs may hold a few variants of its first


@dataclass(frozen=True)
class Request:
    """One RNA to predict."""

    alignment: Alignment
    source: Source
    probing: "Probing | None" = None
    first_number: int = 1
    explicit_hints: bool = False  # asked for, not merely present in the input

    def with_hints(
        self, secondary: Path | str | None, probing: "ProbingLike | ProfileFiles | None", first_number: int
    ) -> "Request":
        """A structure given here takes the place of the input's own."""
        check_text_or_path("secondary", secondary)
        require(isinstance(first_number, Integral), f"first_number must be an int, got {type(first_number).__name__}")
        require(abs(first_number) < _LARGEST_NUMBER, f"the first number must be within ±{_LARGEST_NUMBER:,}")
        alignment, source, profile = self.alignment, self.source, None
        if secondary:
            from barnacle.io.secondary import read_secondary

            alignment = replace(alignment, partners=read_secondary(secondary, alignment.query, first_number))
            source = replace(source, secondary=_described(secondary))
        elif _has_pairs(alignment):
            source = replace(source, secondary="the input's own")
        if probing is not None and not (isinstance(probing, str) and not probing):
            profile, origin = _load_profile(probing, alignment, first_number)
            source = replace(source, probing=origin, reagent=profile.reagent)
        return Request(alignment, source, profile, int(first_number), bool(secondary or profile))

    def with_relatives(self, search: "RfamSearch") -> "Request":
        alignment, placements = search.with_relatives(self.alignment)
        family = "; ".join(placement.described(self.first_number) for placement in placements)
        secondary = self.source.secondary or ("the family's consensus" if _has_pairs(alignment) else "")
        source = replace(self.source, family=family or "none found in Rfam", secondary=secondary)
        if replaced := [placement for placement in placements if placement.alternative]:
            pairs = [pair for placement in replaced if placement.alternative for pair in placement.alternative.pairs]
            source = replace(
                source,
                alternative="; ".join(placement.describe_alternative(self.first_number) for placement in replaced),
                alternative_structure=SecondaryStructure.of_pairs(pairs, alignment.length).dot_bracket(),
            )
        return replace(self, alignment=alignment, source=source)


def read_requests(
    given: Path | str, query: Path | str | None = None, each: bool = False, align: bool = False
) -> Iterator[Request | InputError]:
    """Each RNA of a file, or the one that `given` spells, or why it cannot be used."""
    path = Path(given)
    alignments: Iterator[Alignment | InputError]
    try:
        if (tokens := typed_sequence(str(given))) is not None:
            require(query is None, "--query picks a row of a file, and a typed sequence has none")
            yield Request(Alignment(_TYPED_NAME, tokens[None]), Source(TYPED_INPUT))
            return
        if each:
            alignments = (_alone(path, entry) for entry in read_entries(path, drop_gaps=True))
        elif align:
            from barnacle.datasets.aligning import read_unaligned

            alignments = iter([read_unaligned(path, query)])
        else:
            alignments = read_queries(path, query)
        for alignment in alignments:
            if isinstance(alignment, InputError):
                yield alignment
            elif not (align or query or _has_alignment_suffix(path)) and (cause := _diagnose_unrelated_rows(alignment)):
                yield InputError(
                    f"{path}: {cause}. With barnacle predict, --each predicts each sequence on its own (in Python, "
                    "pass one sequence per call), and --query NAME predicts one of them"
                )
            else:
                yield Request(alignment, Source(_described(path), alignment.query_name))
    except InputError as error:
        yield error


def only_request(given: AlignmentLike, query: Path | str | None = None, align: bool = False) -> Request:
    """The one RNA of a file, a sequence, or aligned sequences, whose first is by default the query."""
    check_text_or_path("query", query)
    if not isinstance(given, str | PathLike):
        alignment = _convert_objects(given, query, align)
        return Request(alignment, Source(TYPED_INPUT, alignment.query_name))
    first, *others = islice(read_requests(given, query, align=align), 2)
    for request in (first, *others):
        if isinstance(request, InputError):
            raise request
    require(not others, f"{given}: several alignments, where one is needed")
    assert isinstance(first, Request)
    return first


def check_text_or_path(name: str, value: object) -> None:
    """Raise `InputError` unless `value`, the argument called `name`, is a str, a path or None."""
    require(isinstance(value, str | PathLike | None), f"{name} must be a str or a path, got {type(value).__name__}")


def _convert_objects(sequences: object, query: Path | str | None, align: bool) -> Alignment:
    from Bio.Align import MultipleSeqAlignment  # late, because the commands never need Biopython here

    from barnacle.io.sequence_objects import parse_sequence_objects

    record, selector = parse_sequence_objects(sequences), None if query is None else Query.of(query)
    if align and record.rows:
        from barnacle.rna.aligning import align_to_query

        index = selector.find(record)[0] if selector else 0
        rows = [checked_sequence(*named, drop_gaps=True) for named in zip(record.rows, record.names, strict=True)]
        return Alignment(_TYPED_NAME, align_to_query(rows.pop(index), rows), query_name=record.names[index])
    alignment = along_query(record, selector, _TYPED_NAME)
    if not (selector or isinstance(sequences, MultipleSeqAlignment)) and (cause := _diagnose_unrelated_rows(alignment)):
        raise InputError(f"{cause}. Pass one sequence per call, as barnacle predict --each does")
    return alignment


def _has_alignment_suffix(path: Path) -> bool:
    return not _ALIGNMENT_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))


def _diagnose_unrelated_rows(alignment: Alignment) -> str:
    """Return why the rows are separate sequences that only share a length, or "" if they may be an alignment."""
    tokens = alignment.tokens
    if alignment.depth == 1 or tokens.min() == GAP:
        return ""
    other_count, unrelated_count = np.count_nonzero((tokens != tokens[0]).any(axis=1)), np.sum(~related_rows(tokens))
    if unrelated_count <= _MAX_UNRELATED_FRACTION * other_count:
        return ""
    return f"not an alignment: no row has a gap, and {unrelated_count} of {len(tokens)} are unrelated to the first"


def _load_profile(
    probing: "ProbingLike | ProfileFiles", alignment: Alignment, first_number: int
) -> "tuple[Probing, str]":
    """Return the profile of the query and a description of its origin."""
    from barnacle.contacts.probing_hints import ProfileFiles, convert_reactivities

    if isinstance(probing, str | PathLike):
        probing = ProfileFiles(Path(probing))
    if not isinstance(probing, ProfileFiles):
        return convert_reactivities(probing, alignment.tokens[0]), "an array"
    profile, path = probing.read_profile(alignment, first_number)
    return profile, _described(path)


def _alone(path: Path, entry: Entry | InputError) -> Alignment | InputError:
    if isinstance(entry, InputError):
        return entry
    try:
        with naming(f"{path}, sequence {entry.name!r}"):
            partners = balanced_partners(entry.structure) if entry.structure else None
            require(partners is None or len(partners) == len(entry.tokens), "its structure has another length")
    except InputError as error:
        return error
    return Alignment(f"{stem(path)}.{entry.name}", entry.tokens[None], partners, query_name=entry.name)


def _has_pairs(alignment: Alignment) -> bool:
    return alignment.partners is not None and bool((alignment.partners != UNPAIRED).any())


def _described(given: Path | str) -> str:
    return str(Path(given).absolute()) if is_file(given) else "standard input" if str(given) == "-" else str(given)
