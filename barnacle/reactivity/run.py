"""A whole reactivity run: prepare the profiles, train, save and score the model."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from barnacle.display import say
from barnacle.io.limits import MAX_LENGTH
from barnacle.reactivity.config import MODEL_FILE, ReactivityConfig
from barnacle.reactivity.data import ReactivityData, profile_weights
from barnacle.reactivity.ensemble import Ensemble
from barnacle.reactivity.inputs import Molecules
from barnacle.reactivity.metrics import score
from barnacle.reactivity.model import ReactivityCard, ReactivityModel
from barnacle.reactivity.preparation import predictions, prepare
from barnacle.reactivity.similarity import sketch_of_library
from barnacle.reactivity.start import Start
from barnacle.reactivity.windows import LONGEST_WHOLE
from barnacle.rna.probing import DEFAULT_REAGENTS, SHAPE_REAGENTS, reagent_name
from barnacle.training.context import Context
from barnacle.training.journal import FolderJournal
from barnacle.training.loop import train
from barnacle.training.run_folder import pin_inputs
from barnacle.training.trainer import Objective

_SOFT_SCALE = 2.5  # at an error of 0.2, a square then has the slope of an absolute value


class ReactivityObjective(Objective):
    def __init__(self, encoder: Ensemble, loss: str) -> None:
        super().__init__()
        self.weights, self.encoder, self.loss = {"reactivity": 1.0}, encoder, loss

    def forward(self, inputs: Molecules, labels: dict[str, Tensor]) -> dict[str, Tensor]:
        predicted, targets, weights = self.encoder(inputs), labels["targets"], labels["weights"]
        errors = predicted - targets
        # A teacher's label depends on a structure that the student must guess. Squares make it hedge between guesses.
        losses = (
            torch.where(labels["soft"], _SOFT_SCALE * errors.square(), errors.abs())
            if self.loss == "mae"
            else errors.square()
        )
        return {
            "reactivity/loss": (weights * losses.mean(0)).sum(),
            "reactivity/mae": (weights * (predicted.detach().clamp(0, 1).mean(0) - targets).abs()).sum(),
        }

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        return {"loss": means["loss"], "mae": means["reactivity/mae"], "cost": means["reactivity/mae"]}


def prepare_data(config: ReactivityConfig, folder: Path, context: Context) -> dict[str, int]:
    """A stage of its own, so that folding has every core and no rank waits for it."""
    sets = prepare(config, folder, Start.of(config, context.world.device, context.runtime.backend))
    sizes = {name: len(data.sequences) for name, data in sets.items()}
    say(", ".join(f"{name}: {size:,} sequences" for name, size in sizes.items()))
    return {f"{name}.sequences": size for name, size in sizes.items() if name != "test"}


def fit_reactivity(config: ReactivityConfig, folder: Path, context: Context) -> dict[str, Any]:
    """Returns the metrics of the validation set and, with the report's split, of the test set.

    Fine-tuning saves whichever of the starting and the trained model has the lower validation MAE, and names it under
    `kept`. Their metrics also come under `before.` and `after.`.
    """
    world, start = context.world, Start.of(config, context.world.device, context.runtime.backend)
    if world.leads:
        pin_inputs(folder, (*config.train, *config.valid, *config.data.sequences, *filter(None, [start.file])))
    world.wait()
    sets = prepare(config, folder / "data", start)
    training = sets.pop("train")
    torch.manual_seed(config.training.seed)
    model = _initial_model(training, start)
    initial_model = replace(model, encoder=deepcopy(model.encoder)) if start.model and world.leads else None
    initial_scores = _scores(initial_model, sets, ", before fine-tuning") if initial_model else {}
    with FolderJournal(folder, writes=world.leads) as journal:
        objective = ReactivityObjective(model.encoder.train(), config.loss)
        train(objective, training, sets["valid"], config.training, context, journal)
    results: dict[str, Any] = {}
    if world.leads:
        store, sequences = training.store, training.sequences
        sketch = sketch_of_library(lambda n: store.tokens(sequences[n]), store.lengths[sequences])
        model = replace(model, card=replace(model.card, sketch=sketch))
        results |= (scores := _scores(model, sets))
        if initial_model and start.model:
            for prefix, values in (("before", initial_scores), ("after", scores)):
                results |= {f"{prefix}.{metric}": value for metric, value in values.items()}
            if scores["valid.mae"] < initial_scores["valid.mae"]:
                results["kept"] = "after"
                say("keeping the fine-tuned model")
            else:
                results |= initial_scores | {"kept": "before"}
                say("fine-tuning did not lower the validation MAE, so the starting model is kept")
                # Its weights were not trained on these sequences.
                source = start.model.card
                card = replace(initial_model.card, sketch=source.sketch, earlier_sketches=source.earlier_sketches)
                model = replace(initial_model, card=card)
        model.save(folder / MODEL_FILE)
        results["cost"] = results["valid.mae"]
    return world.gather(results)[0]


def _initial_model(training: ReactivityData, start: Start) -> ReactivityModel:
    store, before = training.store, start.model and start.model.card
    used = np.isin(store.index["sequence"], store.hashes[training.sequences])
    used &= profile_weights(store.index, training.config.data) > 0
    trained = {store.reagents[number] for number in np.unique(store.index["reagent"][used])}
    on_request = set(map(reagent_name, training.config.on_request))
    if before:
        on_request |= set(before.on_request) - trained  # a lab's own reagent is the one that it wants
        trained |= set(before.reagents) - set(before.untrained)
    card = ReactivityCard(
        training.config.encoder,
        start.backbone.card if start.backbone else None,
        store.reagents,
        untrained=tuple(name for name in store.reagents if name not in trained),
        longest_whole=MAX_LENGTH if training.config.data.first_version else LONGEST_WHOLE,
        earlier_sketches=(*filter(None, [before.sketch]), *before.earlier_sketches) if before else (),
        folding_network=bool(start.folding),
        on_request=tuple(name for name in store.reagents[len(DEFAULT_REAGENTS) :] if name in on_request),
    )
    encoder = card.new_ensemble()
    if start.model and before:
        # A new reagent starts as 2A3 if it is SHAPE, and else as DMS, which also marks the pairing edge.
        likes = (
            name if name in before.reagents else "2A3" if name in SHAPE_REAGENTS else "DMS" for name in card.reagents
        )
        encoder.start_from(start.model.encoder, list(map(before.reagents.index, likes)))
        encoder.to(next(start.model.encoder.parameters()).device)
    return ReactivityModel(card, encoder, start.backbone, start.folding)


def _scores(model: ReactivityModel, sets: dict[str, ReactivityData], label: str = "") -> dict[str, float]:
    model.encoder.eval()
    results: dict[str, float] = {}
    for name, data in sets.items():
        scores = score(data.store, zip(data.sequences, predictions(model, data), strict=True))
        results |= {f"{name}.{metric}": value for metric, value in scores.items()}
        by_reagent = (f"{each} {scores[f'{each}.mae']:.4f}" for each in model.card.reagents if f"{each}.mae" in scores)
        say(f"{name}{label}: the competition's MAE is {scores['mae']:.4f} ({', '.join(by_reagent)})")
    return results
