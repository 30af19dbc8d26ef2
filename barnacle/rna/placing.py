"""Aligning a sequence to a family by its bases and by the family's base pairs, as a covariance model does.

After each node of the profile, an alignment is in one of these states:
    match i     the node holds residue i
    delete i    the node is empty, and i is the last residue before it
    before      the alignment has not begun
    after       it has ended
A node is then a matrix T[k] of odds, from the states after the node before it to its own, and the HMM is their product.
A base pair (a, b) multiplies T[a+1] ... T[b], whose rows are a's states and whose columns are b's, element by element
with the odds of the two bases together. This is the Inside algorithm (Eddy 2002). Outside gives each match's posterior
probability. The HMM alone goes first, and leaves each node a few likely states, so that the matrices are small.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barnacle.rna.alignment import UNPAIRED, Alignment, renumbered_partners
from barnacle.rna.alphabet import Tokens
from barnacle.rna.columns import OTHER, STATES, base_states, position_based_weights, spread_rows
from barnacle.rna.hmm import DD, DM, II, IM, MD, MI, MM, PROFILE_ROWS, Profile

UNPLACED = -1

_EMPTY, _OUTSIDE = STATES, STATES + 1  # what a node holds when it holds no residue
_PAIR_PRIOR = np.array([[1, 1, 1, 19], [1, 1, 29, 1], [1, 29, 1, 7], [19, 1, 7, 1]]) / 120  # over ACGU, squared
_PAIR_MIXTURE = 0.55, 0.4, 0.05  # of the family's own pairs, of any pair, and of independent columns
_TRANSITION_PRIOR = np.array([4.0, 0.15, 0.12, 0.3, 0.6, 0.4, 1.0])  # constructs often shorten or graft helices
_HALF_DELETED, _BOTH_DELETED = 0.35, 2.0  # the odds that correct the HMM, which deletes a pair's halves one by one
_LONGEST_INSERTION, _LONG_INSERTION_ODDS = 128, 2e-5
_BAND, _BAND_FLOOR = 48, 1e-7  # the most states of a node, and the least probability of each under the HMM
_BIAS_BITS = 8  # the prior odds against a sequence of biased composition
_LEAST_POSTERIOR = 0.2  # of a match that is kept


class Placed(NamedTuple):
    residues: NDArray[np.intp]  # [nodes]: the residue that each holds, or UNPLACED
    bits: float  # the log-odds of the sequence under the model, less what its composition alone would earn


@dataclass(frozen=True)
class CovarianceModel:
    profile: Profile
    partners: NDArray[np.int32]  # [nodes], without pseudoknots
    pair_odds: NDArray[np.float64]  # [nodes, 7, 7]: of what an opening node and its partner hold, against the HMM

    @classmethod
    def of(cls, family: Alignment, columns: NDArray[np.intp] | None = None) -> Self:
        """With a node for each of the `columns`; by default for each consensus column."""
        profile = Profile.of(family.tokens, columns, _TRANSITION_PRIOR)
        nodes = len(profile.columns)
        odds = np.ones((nodes, _OUTSIDE + 1, _OUTSIDE + 1))
        if family.partners is None:
            return cls(profile, np.full(nodes, UNPAIRED, np.int32), odds)
        partners = remove_pseudoknots(renumbered_partners(family.partners, profile.columns))
        opening = np.flatnonzero(partners > np.arange(nodes))
        states = base_states(spread_rows(family.tokens, PROFILE_ROWS))
        first, second = (np.eye(STATES, OTHER)[states[:, profile.columns[k]]] for k in (opening, partners[opening]))
        counts = np.einsum("e,epx,epy->pxy", position_based_weights(states), first, second) + 1e-6 * _PAIR_PRIOR
        independent = profile.emissions[opening, :, None] * profile.emissions[partners[opening], None, :]
        own, general, apart = _PAIR_MIXTURE
        joint = own * counts / counts.sum((1, 2), keepdims=True) + general * _PAIR_PRIOR + apart * independent
        odds[opening, :OTHER, :OTHER] = joint / independent
        odds[:, _EMPTY, :_EMPTY] = odds[:, :_EMPTY, _EMPTY] = _HALF_DELETED
        odds[:, _EMPTY, _EMPTY] = _BOTH_DELETED
        return cls(profile, partners, odds)

    def place(self, sequence: Tokens) -> Placed:
        """The alignment with the most correct matches, in expectation. Any part of either side may be left out."""
        lattice = _Lattice(self.profile, sequence)
        bands = lattice.bands()
        live = np.flatnonzero([(band < lattice.before).any() for band in bands])
        tree = _Tree(self, lattice, bands, range(live[0], live[-1] + 1))
        residues = _most_accurate(tree.posteriors(), len(sequence), len(bands))
        counts = np.bincount(lattice.bases[residues[residues != UNPLACED]], minlength=STATES)[:OTHER] + 1e-9
        composition = counts @ np.log2(OTHER * counts / counts.sum())
        return Placed(residues, tree.bits - float(np.logaddexp2(0, composition - _BIAS_BITS)))


class _Lattice:
    """The HMM's odds for one sequence. State i is match i, length + i is delete i, and `before` and `after` follow."""

    def __init__(self, profile: Profile, sequence: Tokens) -> None:
        self.nodes, self.length = len(profile.columns), len(sequence)
        self.before, self.after = 2 * self.length, 2 * self.length + 1
        self.bases = base_states(sequence)
        self.holds = np.concatenate([self.bases, np.full(self.length, _EMPTY), [_OUTSIDE] * 2])  # by state
        self.emissions = np.pad(OTHER * profile.emissions, ((0, 0), (0, 1)), constant_values=1)
        self.into = into = profile.transitions[:-1]  # [nodes, 7]
        # From match i to match i + n, with n - 1 residues inserted. The flat tail is for whole inserted helices.
        extensions = np.arange(min(self.length, _LONGEST_INSERTION))
        inserting = into[:, [MI]] * into[:, [IM]] * into[:, [II]] ** extensions + _LONG_INSERTION_ODDS
        self.advances = np.column_stack([np.zeros(self.nodes), into[:, MM], inserting])
        # Beginning is free at the first node, and cheap at any other for a sequence that is cut off there.
        self.near_end = 0.3 ** np.arange(self.nodes).clip(max=40)
        self.cut_off = 0.5 ** np.arange(self.length).clip(max=6) / (1 + self.nodes / 2)

    def beginning(self, node: int) -> NDArray:
        return np.maximum(self.near_end[node], self.cut_off)

    def ending(self, node: int) -> NDArray:
        return np.maximum(self.near_end[-1 - node], self.cut_off[::-1])

    def bands(self) -> list[NDArray[np.intp]]:
        """Each node's likely states, by the Forward and Backward algorithms."""
        length, match, delete = self.length, slice(self.length), slice(self.length, self.before)
        forward, odds = np.zeros((self.nodes, self.after + 1), np.float32), np.eye(1, self.after + 1, self.before)[0]
        for node, into in enumerate(self.into):
            matched = np.convolve(odds[match], self.advances[node])[match] + odds[self.before] * self.beginning(node)
            matched[1:] += into[DM] * odds[delete][:-1]
            odds[self.after] += odds[match] @ self.ending(node - 1)
            odds[delete] = into[MD] * odds[match] + into[DD] * odds[delete]
            odds[match] = matched * self.emissions[node, self.bases]
            forward[node] = odds = odds / odds.max()
        bands, odds = [], self.final(self.nodes - 1)
        for node in reversed(range(self.nodes)):
            posterior, into = forward[node] * odds, self.into[node]
            likely = np.flatnonzero(posterior > _BAND_FLOOR * posterior.sum())
            bands.append(np.sort(likely[np.argsort(-posterior[likely])[:_BAND]]))
            matched = odds[match] * self.emissions[node, self.bases]
            odds[self.before] += matched @ self.beginning(node)
            odds[match] = np.convolve(matched[::-1], self.advances[node])[length - 1 :: -1] + into[MD] * odds[delete]
            odds[match] += odds[self.after] * self.ending(node - 1)
            odds[delete] = into[DD] * odds[delete] + into[DM] * np.append(matched[1:], 0)
            odds /= odds.max()
        return bands[::-1]

    def final(self, node: int) -> NDArray:
        """The odds of ending from each state after this node."""
        return np.concatenate([self.ending(node), np.zeros(self.length), [0, 1]])

    def matrix(self, node: int, sources: NDArray[np.intp], targets: NDArray[np.intp]) -> NDArray:
        """T[node], between these sorted states."""
        edges = self.length, self.before, self.after
        (m0, d0, b0), (m1, d1, b1) = sources.searchsorted(edges), targets.searchsorted(edges)
        steps, into = targets % self.length - sources[:, None] % self.length, self.into[node]
        odds, advances = np.zeros(steps.shape), np.append(self.advances[node], 0)
        odds[:m0, :m1] = advances.take(steps[:m0, :m1], mode="clip")
        odds[m0:d0, :m1] = into[DM] * (steps[m0:d0, :m1] == 1)
        odds[d0:b0, :m1] = self.beginning(node)[targets[:m1]]
        odds[:, :m1] *= self.emissions[node, self.bases[targets[:m1]]]
        odds[:m0, m1:d1] = into[MD] * (steps[:m0, m1:d1] == 0)
        odds[m0:d0, m1:d1] = into[DD] * (steps[m0:d0, m1:d1] == 0)
        odds[:m0, b1:] = self.ending(node - 1)[sources[:m0], None]
        odds[d0:b0, d1:b1] = odds[b0:, b1:] = 1
        return odds


class _Factor(NamedTuple):
    """One unpaired node, or a base pair with all that it encloses."""

    node: int
    earlier: NDArray  # the product of the factors before it
    step: NDArray  # T[node]
    enclosed: list["_Factor"]
    paired: NDArray | None  # the enclosed product, with the pair's odds


class _Tree:
    """Inside and Outside over the nodes that the sequence may reach."""

    def __init__(self, model: CovarianceModel, lattice: _Lattice, bands: list[NDArray[np.intp]], nodes: range) -> None:
        self.model, self.lattice, self.bits = model, lattice, 0.0
        self.bands = {nodes.start - 1: np.array([lattice.before])} | {node: bands[node] for node in nodes}
        self.factors, product = self._inside(nodes)
        self.final = lattice.final(nodes[-1])[self.bands[nodes[-1]]]
        self.bits += float(np.log2(product[0] @ self.final + 1e-300))

    def posteriors(self) -> dict[int, tuple[NDArray[np.intp], NDArray]]:
        """By node, its states and their probabilities."""
        odds: dict[int, NDArray] = {}
        self._outside(self.factors, self.final[None], odds)
        return {node: (self.bands[node], odds[node] / (odds[node].sum() + 1e-300)) for node in sorted(odds)}

    def _inside(self, nodes: range) -> tuple[list[_Factor], NDArray]:
        factors, product, node = [], np.eye(len(self.bands[nodes.start - 1])), nodes.start
        while node < nodes.stop:
            step, last = self.lattice.matrix(node, self.bands[node - 1], self.bands[node]), self.model.partners[node]
            if node < last < nodes.stop:
                enclosed, paired = self._inside(range(node + 1, last + 1))
                factors.append(_Factor(node, product, step, enclosed, paired * self._pair_odds(node)))
                product, node = product @ step @ factors[-1].paired, last + 1
            else:
                factors.append(_Factor(node, product, step, [], None))
                product, node = product @ step, node + 1
            scale = product.max() + 1e-300
            product, self.bits = product / scale, self.bits + float(np.log2(scale))
        return factors, product

    def _outside(self, factors: list[_Factor], rest: NDArray, odds: dict[int, NDArray]) -> None:
        """`rest` is the odds of all else, for each element of the factors' product."""
        for node, earlier, step, enclosed, paired in reversed(factors):
            reached = earlier @ step
            if paired is not None:
                self._outside(enclosed, reached.T @ rest * self._pair_odds(node), odds)
                rest = rest @ paired.T
            odds[node] = (reached * rest).sum(0)
            rest = rest @ step.T
            rest /= rest.max() + 1e-300

    def _pair_odds(self, node: int) -> NDArray:
        first, second = (self.lattice.holds[self.bands[k]] for k in (node, self.model.partners[node]))
        return self.model.pair_odds[node][first[:, None], second]


def _most_accurate(posteriors: dict[int, tuple[NDArray[np.intp], NDArray]], length: int, nodes: int) -> NDArray:
    """The rising matches whose probabilities have the largest sum."""
    best, ending = np.zeros(length + 1), np.full(length + 1, -1)  # among the first i residues: the sum, its last match
    matches: list[tuple[int, int, int]] = []  # a node, its residue, and the match before
    for node, (states, probabilities) in posteriors.items():
        for kept in np.flatnonzero((states < length) & (probabilities > _LEAST_POSTERIOR))[::-1]:
            residue = states[kept]
            total = best[residue] + probabilities[kept]
            matches.append((node, residue, ending[residue]))
            bettered = slice(residue + 1, best.searchsorted(total))
            best[bettered], ending[bettered] = total, len(matches) - 1
    placed, match = np.full(nodes, UNPLACED), ending[-1]
    while match >= 0:
        node, placed[node], match = matches[match]
    return placed


def remove_pseudoknots(partners: NDArray[np.int32]) -> NDArray[np.int32]:
    """The pair that crosses the most others goes, until none does."""
    partners = partners.copy()
    i = np.flatnonzero(partners > np.arange(len(partners)))
    j = partners[i]
    crossing = (i[:, None] < i) & (i < j[:, None]) & (j[:, None] < j)
    crossing |= crossing.T
    counts = crossing.sum(1)
    while counts.max(initial=0) > 0:
        worst = counts.argmax()
        counts -= crossing[worst]
        counts[worst], partners[[i[worst], j[worst]]] = 0, UNPAIRED
    return partners
