"""Model-labelled profiles of natural RNAs.

Designed sequences fold as predicted more often than natural ones, so a model that has seen only them trusts its
priors too far. Here a teacher is told the consensus structure, and the student has to do without.
"""

from collections.abc import Iterator, Sequence
from itertools import batched

import numpy as np
import torch

from barnacle.datasets.consensus import draw_sample, family_odds
from barnacle.datasets.corpus import Corpus
from barnacle.display import progress_bar
from barnacle.folding.inference import fold
from barnacle.io.profiles import Profile
from barnacle.reactivity.model import ReactivityModel
from barnacle.reactivity.priors import top_partners

_LENGTHS = (160, 160, 160, 260)  # the most nt of a sample
_CONSENSUS_PROBABILITY = 0.97
_SIGNAL_TO_NOISE = 3.0  # as which a teacher's profile is weighted
_CHUNK = 128


def natural_profiles(
    teacher: ReactivityModel, corpus: Corpus, count: int, reagents: Sequence[str]
) -> Iterator[Profile]:
    assert teacher.folding
    odds, rng = family_odds(corpus), np.random.default_rng(0)
    taught = [name for name in teacher.card.reagents if name in reagents and name not in teacher.card.untrained]
    with progress_bar("labelling natural RNAs", count) as show:
        for numbers in batched(range(count), _CHUNK):
            samples = [draw_sample(corpus, odds, int(rng.choice(_LENGTHS)), rng) for _ in numbers]
            sequences, priors = [alignment.tokens[0] for alignment, _ in samples], []
            for (_, base_pairs), folded in zip(samples, fold(teacher.folding, sequences), strict=True):
                consensus = torch.from_numpy(base_pairs)
                free = ~consensus.any(1)  # a consensus lacks the stems that only some members form
                priors.append(top_partners(folded * free * free[:, None] + _CONSENSUS_PROBABILITY * consensus))
            for tokens, predicted in zip(sequences, teacher.predict_with_priors(sequences, priors), strict=True):
                for name in taught:
                    yield Profile(
                        tokens, name, predicted[teacher.card.reagents.index(name)], "", _SIGNAL_TO_NOISE, True
                    )
            show(numbers[-1] + 1, "")
