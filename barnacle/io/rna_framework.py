"""The XML that RNA Framework's rf-norm and rf-combine write."""

from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

import numpy as np

from barnacle.errors import InputError, require
from barnacle.io import limits
from barnacle.io.measurement import Measurement
from barnacle.io.sequences import checked_sequence
from barnacle.io.shape import normalised
from barnacle.rna.alphabet import encode
from barnacle.rna.probing import reagent_name


def parse_rna_framework(lines: Iterable[str]) -> Iterator[Measurement]:
    """Each transcript. The bases that `reactive` leaves out have no data."""
    parser, size = ElementTree.XMLParser(), 0
    try:
        for line in lines:
            require(
                (size := size + len(line)) <= limits.MAX_XML_BYTES, f"XML may have {limits.MAX_XML_BYTES >> 20} MiB"
            )
            parser.feed(line)
        root = parser.close()
    except ElementTree.ParseError as error:
        raise InputError(f"not readable XML ({error})") from error
    reactive = root.get("reactive", "ACGT").upper()
    reagent = reagent_name(root.findtext(".//probe") or ("DMS" if set(reactive) == set("AC") else ""))
    for transcript in root.iter("transcript"):
        name, text = transcript.get("id", ""), transcript.findtext("reactivity")
        where = f"transcript {name[:40]!r}"
        require(text, f"{where} has no reactivity; it must come from rf-norm or rf-combine")
        tokens = checked_sequence(transcript.findtext("sequence", ""), where, limits.MAX_COLUMNS)
        try:
            values = np.array((text or "").replace(",", " ").split(), np.float32)
        except ValueError as error:
            raise InputError(f"{where}: {error}") from error
        require(len(values) == len(tokens), f"{where}: {len(values)} values for {len(tokens)} nt")
        if "N" not in reactive and reactive != "ALL":
            values[~np.isin(tokens, encode(reactive))] = np.nan
        yield Measurement(where, name, tokens, normalised(values, root.get("norm", "").lower() == "raw"), reagent)
