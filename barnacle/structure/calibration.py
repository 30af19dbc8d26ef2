"""Logistic regressions that turn a prediction's own statistics into probabilities that hold on unseen RNAs."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

CALIBRATION_FILE = Path(__file__).parents[1] / "weights" / "calibration.json"
_RIDGE = 0.01
_NEWTON_STEPS = 25


def logit(probability: ArrayLike) -> NDArray[np.float64]:
    clipped = np.clip(np.asarray(probability, np.float64), 1e-3, 1 - 1e-3)
    return np.log(clipped / (1 - clipped))


def calibrated(quantity: str, features: ArrayLike) -> float:
    intercept, *slopes = _coefficients()[quantity]
    return float(expit(intercept + np.dot(features, slopes)))


def fit_logistic(features: ArrayLike, targets: ArrayLike) -> list[float]:
    """The intercept, then a slope for each column. Targets lie between 0 and 1."""
    design = np.insert(np.asarray(features, np.float64), 0, 1, axis=1)
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = expit(design @ weights)
        curvature = (design.T * fitted * (1 - fitted)) @ design + _RIDGE * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, design.T @ (fitted - np.asarray(targets, float)) + _RIDGE * weights)
    return weights.round(4).tolist()


@cache
def _coefficients() -> dict[str, list[float]]:
    return json.loads(CALIBRATION_FILE.read_bytes())
