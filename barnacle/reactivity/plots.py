"""Pictures of predicted profiles, of predictions over measurements, and of a mutation scan."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from barnacle.io.outputs import write_output
from barnacle.reactivity.outputs import Predicted
from barnacle.reactivity.scan import Scan
from barnacle.reactivity.transcripts import Comparison, transcript_score
from barnacle.rna.alphabet import decode
from barnacle.structure.captions import wrap_caption

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#000000")
_TITLE_WIDTH = 100  # characters
_MOST_STEPS = 2000  # a longer profile is drawn as the means of stretches


def plot_profiles(path: Path, predicted: Predicted, reagents: Sequence[str]) -> None:
    """DMS points down. Reagents after the first two are outlines."""
    figure, panels = _stacked(len(predicted))
    for axes, (entry, values) in zip(panels, predicted, strict=True):
        for number, (reagent, row) in enumerate(zip(reagents, values, strict=True)):
            steps = _steps(-row if reagent == "DMS" else row)
            axes.stairs(*steps, fill=number < 2, color=_COLOURS[number % len(_COLOURS)], label=reagent)
        axes.set(xlim=(0.5, len(entry.tokens) + 0.5), ylim=(-1.05, 1.05))
        axes.set_yticks([-1, -0.5, 0, 0.5, 1], ["1", "0.5", "0", "0.5", "1"])
        axes.set_title(_wrap_title(entry.name), parse_math=False, loc="left", pad=14)
        if len(entry.tokens) <= 160:
            letters = axes.secondary_xaxis("top")
            letters.set_xticks(1 + np.arange(len(entry.tokens)), list(decode(entry.tokens)), fontsize=6)
            letters.tick_params(length=0, pad=1)
    _save_with_legend(path, figure, panels[-1])


def plot_comparisons(path: Path, comparisons: Sequence[Comparison]) -> None:
    figure, panels = _stacked(len(comparisons))
    for axes, each in zip(panels, comparisons, strict=True):
        axes.stairs(*_steps(each.measured.clip(0, 1)), fill=True, color="#bbbbbb", label="measured, clipped to 1")
        axes.stairs(*_steps(each.predicted), color=_COLOURS[0], label="predicted")
        axes.set(xlim=(0.5, len(each.predicted) + 0.5), ylim=(0, 1.05))
        title = f"{each.name}, {each.reagent}: Spearman {transcript_score(each).spearman:.2f}"
        axes.set_title(_wrap_title(title), parse_math=False, loc="left")
    _save_with_legend(path, figure, panels[-1])


def render_scan(scan: Scan, differences: NDArray, reagents: Sequence[str]) -> bytes:
    """The mutate-and-map PNG: a row for each mutated position, with the mean of its substitutions."""
    positions = np.array([each.position for each in scan.mutations])
    means = np.stack([differences[positions == position].mean(0) for position in np.unique(positions)], axis=1)
    left = scan.first - 0.5
    extent = (left, left + len(scan.context), left + positions.max() + 1, left + positions.min())
    figure = Figure(figsize=(1 + 5.5 * len(reagents), 5.5), dpi=150, layout="constrained")
    panels = figure.subplots(1, len(reagents), squeeze=False, sharey=True)[0]
    for axes, reagent, mean in zip(panels, reagents, means, strict=True):
        image = axes.imshow(mean, "RdBu_r", vmin=-0.5, vmax=0.5, extent=extent, aspect="auto", interpolation="nearest")
        axes.set_title(reagent, parse_math=False)
        axes.set_xlabel("probed position")
    panels[0].set_ylabel("mutated position")
    figure.colorbar(image, ax=panels, label="reactivity: mutant less wild type", extend="both")
    return _render_figure(figure, "png")


def _wrap_title(text: str) -> str:
    return "\n".join(wrap_caption(text, len, _TITLE_WIDTH))


def _steps(values: NDArray) -> tuple[NDArray, NDArray]:
    """Heights and 1-based edges."""
    size = -(-len(values) // _MOST_STEPS)
    starts = np.arange(0, len(values), size)
    counts = np.add.reduceat(~np.isnan(values), starts, dtype=int)
    heights = np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)
    return heights, np.append(starts, len(values)) + 0.5


def _stacked(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(11, 0.6 + 2.2 * count), dpi=120, layout="constrained")
    panels = list(figure.subplots(count, squeeze=False)[:, 0])
    for axes in panels:
        axes.set_ylabel("reactivity")
    panels[-1].set_xlabel("position")
    return figure, panels


def _save_with_legend(path: Path, figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    write_output(path, _render_figure(figure, path.suffix[1:].lower()))


def _render_figure(figure: Figure, file_format: str) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=file_format)
    return content.getvalue()
