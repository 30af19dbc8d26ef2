"""Whether two RNAs are related, by their sequences. Groups, exclusion and overlap are all decided here."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pyhmmer import easel, plan7

from barnacle.rna.alphabet import GAP, UNKNOWN, Tokens
from barnacle.rna.columns import spread_rows
from barnacle.rna.hmm import ALPHABET, Profile, sequence_block
from barnacle.rna.sketch import Sketch
from barnacle.rna.stretches import Stretches, stretch_hashes

_SIGNIFICANT = 2e-6  # the P-value of one comparison; 450 chains make 200,000 of them
_CERTAIN = 1e-9
_MOTIF = 28  # nt; unrelated constructs share shorter parts, such as the U1A loop that helps them crystallise
_RELATED_SHARE, _SAME_SHARE = 0.45, 0.8  # of the shorter RNA
_STRETCH = 24  # nt; Rfam and 100,000 nt of queries share one by chance once in 300 times
_STRETCH_ROWS = 2048
_SKETCHED_STRETCH, _SKETCH_FALSE_RATE = 10, 2**-10  # stored sketches depend on the length


def shares_a_fold(matched: int, length: int) -> bool:
    """Whether so many matched nt are more than a motif. Linking by motifs would chain most RNAs into one group."""
    return matched >= max(_RELATED_SHARE * length, min(_MOTIF, _SAME_SHARE * length))


@dataclass(frozen=True)
class Resemblance:
    """Of a sequence to an alignment's profile."""

    sequence: int  # its number
    p_value: float
    matched: int  # nt of the sequence
    shorter: int  # the length of the sequence or of the profile

    @property
    def related(self) -> bool:
        return shares_a_fold(self.matched, self.shorter)

    @property
    def same_molecule(self) -> bool:
        return self.p_value < _CERTAIN and self.matched >= _SAME_SHARE * self.shorter


class Sequences:
    """Sequences with which alignments are compared."""

    def __init__(self, sequences: Sequence[Tokens]) -> None:
        self._block = sequence_block(sequences)
        self._pipeline = plan7.Pipeline(ALPHABET, Z=1, domZ=1, E=_SIGNIFICANT, domE=0.01, F2=3e-3, F3=2e-5)
        self._stretches = Stretches(stretch_hashes(tokens[tokens != GAP], _STRETCH)[0] for tokens in sequences)

    def resemblances(self, profile: Profile, among: Iterable[int]) -> Iterator[Resemblance]:
        block = easel.DigitalSequenceBlock(ALPHABET, (self._block[number] for number in among))
        self._pipeline.clear()
        for hit in self._pipeline.search_hmm(profile.hmm("profile"), block).reported:
            spans = (domain.alignment for domain in hit.domains.reported)
            matched = sum(span.target_to - span.target_from + 1 for span in spans)
            yield Resemblance(int(hit.name), hit.pvalue, matched, min(hit.length, len(profile.columns)))

    def any_in(self, alignment: Tokens) -> bool:
        """Whether any part of any of them stands letter for letter in a row, or fits the alignment's profile."""
        if not len(self._block) or not (alignment != GAP).any():
            return False
        rows = np.pad(spread_rows(alignment, _STRETCH_ROWS), ((0, 0), (0, 1)), constant_values=UNKNOWN)
        if self._stretches.holds(stretch_hashes(rows[rows != GAP], _STRETCH)[0]).any():
            return True
        return any(self.resemblances(Profile.of(alignment), range(len(self._block))))


def query_profile(alignment: Tokens) -> Profile:
    """With a node for each residue of the query."""
    return Profile.of(alignment, np.flatnonzero(alignment[0] != GAP))


def related_groups(profiles: Sequence[Profile], queries: Sequence[Tokens], known: Sequence[int]) -> list[int]:
    """A group's number for each RNA: the `known` groups, merged wherever a query is related to another's profile."""
    groups, sequences = np.array(known), Sequences(queries)
    for number, profile in enumerate(profiles):
        for each in sequences.resemblances(profile, np.flatnonzero(groups != groups[number]).tolist()):
            if each.related:
                groups[groups == groups[each.sequence]] = groups[number]
    return groups.tolist()


def sketch_of_chain(query: Tokens) -> Sketch:
    return Sketch.of([stretch_hashes(query, _SKETCHED_STRETCH)[0]], _SKETCH_FALSE_RATE)


def resembles_a_chain(query: Tokens, sketches: Iterable[Sketch]) -> bool:
    """Whether it is a copy, a variant or a part of one of the sketched chains."""
    hashes, starts = stretch_hashes(query, _SKETCHED_STRETCH)
    shared = (starts[sketch.holds(hashes)] for sketch in sketches)
    covered = (
        np.diff(each, prepend=-_SKETCHED_STRETCH).clip(max=_SKETCHED_STRETCH).sum() for each in shared if len(each)
    )
    return shares_a_fold(int(max(covered, default=0)), len(query))
