"""Fitting the interactions' probabilities and the confidence, on predictions for chains that the model never saw."""

import json
from collections.abc import Iterable
from pathlib import Path

from barnacle.contacts.evaluation.metrics import count_family
from barnacle.contacts.labels import Labels
from barnacle.io.files import write_whole
from barnacle.structure.calibration import CALIBRATION_FILE, fit_logistic
from barnacle.structure.confidence import confidence_features
from barnacle.structure.interactions import contact_groups
from barnacle.structure.prediction import Prediction

Example = tuple[list[float], float]  # features, and what came true


def calibration_examples(prediction: Prediction, labels: Labels) -> dict[str, list[Example]]:
    contacts, scored = prediction.probabilities, labels.scored
    counts = count_family(contacts[scored], labels.contacts[scored], len(contacts))
    features = confidence_features(contacts, prediction.base_pairs, prediction.helix)
    return {
        "confidence": [(features, counts.average_precision)] if labels.contacts.any() else [],
        "interaction": [
            (group.features(contacts), float(labels.contacts[group.block].any()))
            for group in contact_groups(contacts, prediction.secondary)
            if scored[group.block].any()
        ],
    }


def write_calibration(held_out: Iterable[tuple[Prediction, Labels]], path: Path = CALIBRATION_FILE) -> None:
    examples: dict[str, list[Example]] = {}
    for prediction, labels in held_out:
        for quantity, more in calibration_examples(prediction, labels).items():
            examples.setdefault(quantity, []).extend(more)
    fitted = {quantity: fit_logistic(*zip(*rows, strict=True)) for quantity, rows in examples.items()}
    write_whole(path, json.dumps(fitted).encode() + b"\n")
