"""The sequence arguments of the Python API: strings, and Biopython's sequences, records and alignments."""

from collections.abc import Iterable, Mapping

from Bio.Seq import MutableSeq, Seq, UndefinedSequenceError
from Bio.SeqRecord import SeqRecord

from barnacle.errors import InputError, require
from barnacle.io.record import Record

SequenceLike = str | Seq | MutableSeq | SeqRecord

_ACCEPTED_TYPES = "a str, Seq or SeqRecord"
_DEFAULT_RECORD_ID = SeqRecord(None).id
_STRUCTURE_KEY = "secondary_structure"  # under which Biopython stores Stockholm's SS_cons


def parse_sequence_objects(sequences: object) -> Record:
    """Convert one `SequenceLike`, or an ordered iterable of them such as a `MultipleSeqAlignment`, to text rows.

    The letters are not checked. A row is named by its record's id, or else "sequence N". Any other type of
    `sequences` raises `InputError`.
    """
    record = Record([], [])
    for number, item in enumerate(_list_items(sequences), start=1):
        name = f"sequence {number}"
        require(isinstance(item, SequenceLike), f"{name} is a {type(item).__name__}, not {_ACCEPTED_TYPES}")
        record_id, letters = (item.id, item.seq) if isinstance(item, SeqRecord) else (None, item)
        require(letters is not None, f"{name} is a SeqRecord whose seq is None")
        try:
            record.rows.append("".join(str(letters).split()))
        except UndefinedSequenceError as error:
            raise InputError(f"{name} is a Seq with undefined content") from error
        record.names.append(str(record_id) if record_id and record_id != _DEFAULT_RECORD_ID else name)
    require(
        len(record.rows) < 2 or any(len(row) != 1 for row in record.rows),
        f"each of the {len(record.rows)} sequences is a single letter; pass one sequence as one str",
    )
    record.consensus = getattr(sequences, "column_annotations", {}).get(_STRUCTURE_KEY, "")
    return record


def _list_items(sequences: object) -> list[object]:
    if isinstance(sequences, SequenceLike):
        return [sequences]
    # Iteration over these gives integers, keys, or an arbitrary order. A 0-d array refuses it.
    is_misleading = isinstance(sequences, bytes | bytearray | Mapping | set | frozenset)
    if is_misleading or not isinstance(sequences, Iterable) or getattr(sequences, "ndim", 1) == 0:
        raise InputError(f"expected {_ACCEPTED_TYPES}, or a list of them, got {type(sequences).__name__}")
    return list(sequences)
