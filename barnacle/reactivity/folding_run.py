"""Training the folding network on consensus structures, which are natural, and on profiles, which are measured."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from barnacle.datasets.consensus import draw_sample, family_odds
from barnacle.datasets.corpus import Corpus
from barnacle.folding.network import WIDTH, FoldingNetwork, stacked
from barnacle.folding.storage import save_folding
from barnacle.model.packed import Movable
from barnacle.reactivity.config import ReactivityConfig
from barnacle.reactivity.data import ReactivityData
from barnacle.reactivity.preparation import consensus_corpus, measured_sets
from barnacle.rna.alphabet import PADDING, Tokens
from barnacle.rna.probing import DEFAULT_REAGENTS
from barnacle.training.batches import Batch
from barnacle.training.config import TrainingConfig
from barnacle.training.context import Context
from barnacle.training.journal import FolderJournal
from barnacle.training.loop import train
from barnacle.training.run_folder import pin_inputs
from barnacle.training.trainer import Objective
from barnacle.weights import FOLDING_FILE
from barnacle_kernels import Capacity

_BATCH, _EPOCH = 16, 512  # sequences. An epoch's are sorted by length, so that a batch has little padding
_CONSENSUS_SHARE, _LONGEST_SAMPLE = 0.6, 200
_FLOOR = 0.01  # added to a probability before its logarithm, so that a pseudoknot or a wrong label costs only so much
_UNPAIRED_WEIGHT = 0.5  # since a consensus lacks the pairs that only some members form
_PROFILE_WEIGHT = 20.0

Example = tuple[Tokens, NDArray]  # with its base pairs, [length, length], or its labels, [2, length, reagents]


@dataclass(frozen=True)
class _Sequences(Movable):
    tokens: Tensor

    @property
    def used_tokens(self) -> int:
        return int((self.tokens != PADDING).sum())


@dataclass(frozen=True)
class FoldingData:
    capacity = Capacity(1, 1, 1, 1)  # unused: a batch has its own size

    profiles: ReactivityData
    corpus: Corpus | None  # without one, the profiles alone

    @cached_property
    def _odds(self) -> NDArray:
        assert self.corpus
        return family_odds(self.corpus)

    def plan(self, rng: np.random.Generator) -> list[list[Example]]:
        examples, data = list[Example](), self.profiles
        while self.corpus and len(examples) < _CONSENSUS_SHARE * _EPOCH:
            alignment, base_pairs = draw_sample(self.corpus, self._odds, _LONGEST_SAMPLE, rng)
            examples.append((alignment.tokens[0], base_pairs))
        for member in rng.permutation(data.drawn(rng))[: _EPOCH - len(examples)].tolist():
            examples.append((data.store.tokens(data.sequences[member]), data.labels(member)))
        examples.sort(key=lambda each: len(each[0]))
        return [examples[start : start + _BATCH] for start in rng.permutation(range(0, len(examples), _BATCH))]

    def load(self, pack: list[Example], rng: np.random.Generator, capacity: Capacity | None) -> Batch:
        inputs = _Sequences(stacked([tokens for tokens, _ in pack]))
        batch, length = inputs.tokens.shape
        base_pairs, unpaired = np.zeros((batch, length, length), bool), np.zeros((batch, length), bool)
        profiles = np.zeros((2, batch, length, len(self.profiles.store.reagents)), np.float32)
        for n, (tokens, known) in enumerate(pack):
            own = slice(len(tokens))
            if known.dtype == bool:
                base_pairs[n, own, own], unpaired[n, own] = known, ~known.any(1)
            else:
                profiles[:, n, own] = known
        labels = {"base_pairs": base_pairs, "unpaired": unpaired, "profiles": profiles}
        return Batch(inputs, {name: torch.from_numpy(x) for name, x in labels.items()}, {"folding": inputs.used_tokens})


class FoldingObjective(Objective):
    """A reactivity lies between two levels that the bases around it set, by the probability of being unpaired."""

    def __init__(self, network: FoldingNetwork, reagents: int) -> None:
        super().__init__()
        self.weights, self.network, self.levels = {"folding": 1.0}, network, nn.Linear(WIDTH, 2 * reagents)
        self.levels.bias.data = torch.tensor([-2.0, 0.5]).repeat_interleave(reagents)

    def forward(self, inputs: _Sequences, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        probabilities, features = self.network(inputs.tokens)
        unpaired = (1 - probabilities.sum(2)).clamp(0, 1)
        structure = -(probabilities[labels["base_pairs"]] + _FLOOR).log().sum()
        structure = structure - _UNPAIRED_WEIGHT * (unpaired[labels["unpaired"]] + _FLOOR).log().sum()
        low, high = self.levels(features).sigmoid().chunk(2, dim=2)
        targets, weights = labels["profiles"]
        squares = (weights * (low.lerp(high, unpaired[..., None]) - targets).square()).sum()
        return {"folding/loss": structure + _PROFILE_WEIGHT * squares, "folding/structure": structure}


def fit_folding(config: ReactivityConfig, folder: Path, context: Context) -> dict[str, float]:
    """`folder` lies beside the run's data. Validation is on the held-out profiles."""
    pin_inputs(folder, (*config.train, *config.valid, *config.data.sequences, *config.corpus))
    sets = measured_sets(config, folder.with_name("data"), DEFAULT_REAGENTS)
    training = FoldingData(sets["train"], consensus_corpus(config, folder.with_name("data")))
    steps, seed = config.folding.steps, config.training.seed
    schedule = TrainingConfig(
        steps,
        config.folding.learning_rate,
        steps // 30,
        weight_decay=0.05,
        packs_per_step=1,
        precision="fp32",
        seed=seed,
    )
    torch.manual_seed(seed)
    objective = FoldingObjective(FoldingNetwork(), len(sets["train"].store.reagents))
    eager = replace(context, runtime=replace(context.runtime, compile="off", loader_workers=0))
    with FolderJournal(folder, writes=True) as journal:
        progress = train(objective, training, FoldingData(sets["valid"], None), schedule, eager, journal)
    save_folding(folder / FOLDING_FILE, objective.network)
    return progress.validation
