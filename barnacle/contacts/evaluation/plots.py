"""The figures of an evaluation."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from barnacle.contacts.evaluation.metrics import summarise
from barnacle.contacts.evaluation.scoring import Scored, calibration, calibration_table

if TYPE_CHECKING:
    from barnacle.contacts.model import ContactModel

Results = Mapping[str, Sequence[Scored]]

_PIXELS = {"white": None, "#c8c8c8": "contact", "#0072b2": "top L, true", "#d55e00": "top L, false"}


def _axes(x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.4, 3.8), layout="constrained")
    return figure, figure.add_subplot(xlabel=x, ylabel=y)


def _legend(axes: Axes, handles: Sequence, names: Sequence[str]) -> None:
    for text in axes.legend(handles, names, fontsize="small").get_texts():
        text.set_parse_math(False)


def top_k_precision(scored: Sequence[Scored], multiples: NDArray) -> NDArray:
    """The mean over families of the precision of the k · L highest scores."""
    curves = []
    for each in scored:
        pairs = each.labels.scored
        hits = each.labels.contacts[pairs][np.argsort(-each.scores[pairs], kind="stable")].cumsum()
        counts = np.clip(np.rint(multiples * each.length).astype(int), 1, len(hits))
        curves.append(hits[counts - 1] / counts)
    return np.mean(curves, axis=0)


def top_k_figure(results: Results) -> Figure:
    figure, axes = _axes("k", "macro precision of the top k·L")
    multiples = np.geomspace(0.05, 10, 60)
    lines = [axes.semilogx(multiples, top_k_precision(scored, multiples))[0] for scored in results.values()]
    axes.set_ylim(0, 1.02)
    _legend(axes, lines, list(results))
    return figure


def depth_figure(results: Results) -> Figure:
    figure, axes = _axes("rows in the alignment", "top-L precision")
    points = [
        axes.scatter([each.depth for each in scored], [summarise(each.counts)["top_l_micro"] for each in scored], s=14)
        for scored in results.values()
    ]
    axes.set(xscale="log", ylim=(0, 1.02))
    _legend(axes, points, list(results))
    return figure


def calibration_figure(results: Results) -> Figure:
    figure, axes = _axes("predicted probability", "share of true contacts")
    axes.plot([0, 1], [0, 1], color="lightgray")
    tables = [calibration_table(calibration(scored)) for scored in results.values()]
    lines = [
        axes.plot(*([row[key] for row in table] for key in ("predicted", "observed")), "o-")[0] for table in tables
    ]
    _legend(axes, lines, list(results))
    return figure


def comparison_figure(named: Sequence[tuple[str, Scored]]) -> Figure:
    """One family's top L by truth: the first method above the diagonal, and the second, or the first again, below."""
    halves = []
    for _, each in (named[0], named[-1]):
        i, j = np.nonzero(each.labels.scored)
        top = np.argsort(-each.scores[i, j], kind="stable")[: each.length]
        pixels = each.labels.contacts.astype(int)
        pixels[i[top], j[top]] = 3 - pixels[i[top], j[top]]
        halves.append(pixels)
    figure = Figure(figsize=(4, 4.5))
    axes, edge = figure.add_axes((0.11, 0.15, 0.85, 0.755)), each.length + 0.5
    colours = ListedColormap(list(_PIXELS))
    axes.imshow(halves[0] + halves[1].T, colours, vmin=0, vmax=3, extent=(0.5, edge, edge, 0.5), interpolation="none")
    title = f"{each.family.name}\nabove: {named[0][0]}; below: {named[-1][0]}"
    axes.set_title(title, parse_math=False, fontsize="small")
    patches = [Patch(color=colour, label=label) for colour, label in _PIXELS.items() if label]
    figure.legend(handles=patches, ncols=3, loc="lower center", fontsize="small", frameon=False)
    return figure


def importance(model: "ContactModel") -> dict[str, float]:
    """Each feature's share of the trees' total gain, or of a regression's absolute weights."""
    names = model.extractor.names
    if hasattr(model.head, "get_score"):
        gains = model.head.get_score(importance_type="total_gain")
        values = np.array([gains.get(f"f{index}", 0.0) for index in range(len(names))])
    else:
        values = model.head.abs().numpy()
    return dict(zip(names, (values / max(values.sum(), 1e-30)).tolist(), strict=True))


def importance_figure(name: str, model: "ContactModel") -> Figure:
    config = model.card.backbone.config
    heads, kinds = np.zeros((config.blocks, config.heads)), dict[str, float]()
    for feature, share in importance(model).items():
        if match := re.match(r"block(\d+)\.head(\d+)", feature):
            heads[int(match[1]) - 1, int(match[2]) - 1] += share
        kind = "attention heads" if match else re.sub("^[ij]$", "columns", feature.split(".")[0])
        kinds[kind] = kinds.get(kind, 0) + share
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    figure.colorbar(left.imshow(heads, "Blues", aspect="auto", vmin=0), label="share of importance")
    left.set_xticks(range(config.heads), range(1, config.heads + 1))
    left.set_yticks(range(config.blocks), range(1, config.blocks + 1))
    left.set(xlabel="head", ylabel="block")
    right.barh(*zip(*sorted(kinds.items(), key=lambda item: item[1]), strict=True))
    right.set_xlabel("share of importance")
    figure.suptitle(name, parse_math=False)
    return figure
