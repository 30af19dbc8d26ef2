"""Aligning a query's unaligned relatives to it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pyhmmer import plan7

from barnacle.rna.alignment import UNPAIRED, Alignment
from barnacle.rna.alphabet import GAP, UNKNOWN, Tokens, decode, encode
from barnacle.rna.columns import spread_rows
from barnacle.rna.folding import likely_pairs
from barnacle.rna.hmm import ALPHABET, Profile, sequence_block
from barnacle.rna.kinship import COMMON_END
from barnacle.rna.placing import UNPLACED, CovarianceModel

_ROUNDS, _ROUND_SEQUENCES = 3, 300  # in which the profile grows from the query
_FALSE_SHARE = 0.005  # of the sequences that the profile accepts
_LEAST_BITS = 8  # where as many sequences are unrelated as related
_DESIGNED = 30  # nt between common ends; fewer cannot show kinship by themselves
_PLACED_NT = 40_000  # that are aligned by their base pairs too, at 0.1 ms each
_FOLDED_LENGTH, _FOLDED_ROWS = 800, 24


def align_to_query(query: Tokens, sequences: Sequence[Tokens]) -> Tokens:
    """[1 + sequences, length]: the query, then a row for each sequence. One that is not related gets only gaps.

    A profile HMM grows from the query by the sequences that fit it. Those that it aligns least surely are then
    aligned again, with the base pairs of the consensus structure.
    """
    if not len(sequences):
        return query[None]
    ends = [_common_ends(query, each) for each in sequences]
    rows = _aligned(query, [_masked(each, *own) for each, own in zip(sequences, ends, strict=True)])
    for row, (head, tail) in zip(rows[1:], ends, strict=True):
        if (row != GAP).any():
            row[:head], row[len(query) - tail :] = query[:head], query[len(query) - tail :]
    return rows


def _common_ends(query: Tokens, sequence: Tokens) -> tuple[int, int]:
    """The lengths of the primer sites that two designs of one library share, which are no evidence of kinship."""
    shorter = min(len(query), len(sequence))
    runs = (int((query[::step][:shorter] != sequence[::step][:shorter]).argmax()) for step in (1, -1))
    head, tail = (run if run >= COMMON_END else 0 for run in runs)
    return (head, tail) if 2 * COMMON_END <= head + tail <= shorter - _DESIGNED else (0, 0)


def _masked(sequence: Tokens, head: int, tail: int) -> Tokens:
    return np.pad(sequence[head : len(sequence) - tail], (head, tail), constant_values=UNKNOWN)


def _aligned(query: Tokens, sequences: Sequence[Tokens]) -> Tokens:
    rows, sample = query[None], np.arange(len(sequences))
    for _ in range(_ROUNDS):
        rows = _by_profile(rows, [sequences[n] for n in spread_rows(sample, _ROUND_SEQUENCES)])
    rows = _by_profile(rows, sequences)
    if len(query) <= _FOLDED_LENGTH:
        furthest = np.argsort(np.count_nonzero(rows[1:] == query, axis=1), kind="stable")
        affordable = furthest[np.cumsum([max(len(query), len(sequences[n])) for n in furthest]) <= _PLACED_NT]
        for _ in range(2 if len(affordable) * len(query) <= _PLACED_NT / 2 else 1):
            _by_base_pairs(rows, sequences, affordable)
    return rows


def _filled(rows: Tokens) -> Tokens:
    return rows[(rows != GAP).any(1)]


def _by_profile(known: Tokens, sequences: Sequence[Tokens]) -> Tokens:
    rows = np.full((1 + len(sequences), known.shape[1]), GAP, np.uint8)
    rows[0] = known[0]
    hmm = Profile.of(_filled(known), np.arange(known.shape[1])).hmm("query")
    pipeline = plan7.Pipeline(
        ALPHABET, Z=1, E=_FALSE_SHARE, domZ=1, domE=0.05, F1=0.3, F2=0.1, F3=0.01, bias_filter=False
    )
    hits = sorted(pipeline.search_hmm(hmm, sequence_block(sequences)).reported, key=lambda hit: hit.pvalue)
    while hits and hits[-1].pvalue > _FALSE_SHARE * len(hits) / len(sequences):  # Benjamini and Hochberg's rule
        hits.pop()
    for hit in hits:
        # Best last, so that it wins where two stretches fit the same columns.
        for domain in sorted(hit.domains.reported, key=lambda domain: domain.score):
            span = domain.alignment
            matched = encode(span.target_sequence)[encode(span.hmm_sequence) != GAP]
            rows[1 + int(hit.name), span.hmm_from - 1 : span.hmm_to] = matched
    return rows


def _by_base_pairs(rows: Tokens, sequences: Sequence[Tokens], chosen: NDArray[np.intp]) -> None:
    known = _filled(rows)
    i, j, probabilities = likely_pairs(list(map(decode, spread_rows(known, _FOLDED_ROWS))))
    partners, sure = np.full(rows.shape[1], UNPAIRED, np.int32), probabilities > 0.5
    partners[i[sure]], partners[j[sure]] = j[sure], i[sure]
    model = CovarianceModel.of(Alignment("", known, partners), np.arange(rows.shape[1]))
    least = _LEAST_BITS + max(0, np.log2((1 + len(rows) - len(known)) / len(known)))
    for number in chosen:
        residues, bits = model.place(sequences[number])
        if bits >= least:
            rows[1 + number] = np.where(residues != UNPLACED, sequences[number][residues], GAP)
