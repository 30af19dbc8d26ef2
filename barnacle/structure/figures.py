"""The contact map and the secondary structure as vector figures, sized for a journal's page."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
import RNA
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.textpath import TextPath, text_to_path
from matplotlib.transforms import Affine2D
from numpy.typing import NDArray
from scipy.spatial import KDTree

from barnacle.structure.captions import wrap_caption
from barnacle.structure.plot import CONTACT_COLOURS, INTERACTION_COLOUR, KNOT_COLOUR, PAIR_COLOUR, tick_numbers
from barnacle.structure.prediction import Prediction, one_line
from barnacle.structure.secondary import Helix

_WIDTH = 7.0  # inches: two columns
_FONT = 8  # points
_CAPTION_WIDTH = 0.88 * _WIDTH  # inches
_CAPTION_LINE_HEIGHT = 0.2  # inches
_LETTERED = 130  # nt; a longer sequence runs along the map as colours
_MAP_PIXELS = 1500
_BASE_COLOURS = {"A": "#228833", "C": "#4477aa", "G": "#ccbb44", "U": "#ee6677"}
_CONTACTS = LinearSegmentedColormap.from_list("contacts", np.array(CONTACT_COLOURS) / 255)
_SURENESS = LinearSegmentedColormap.from_list("sureness", ["#ffffff", "#fdf0c8", "#cfe5cf", "#8ec1e6"])
_NUMBER: dict[str, Any] = {"color": INTERACTION_COLOUR, "fontsize": _FONT, "fontweight": "bold"}
_CENTRED: dict[str, Any] = {"ha": "center", "va": "center"}
_LAYOUT_UNIT = 15.0  # of ViennaRNA, between neighbours
_NUMBERED = 12  # of the interactions on the map
_DRAWN = 3  # of those on the secondary structure, and one more for each 100 nt


def map_figure(prediction: Prediction) -> Figure:
    """Contacts above the diagonal, with the interactions boxed and numbered; base pairs below it."""
    length, first = len(prediction.query), prediction.first_number
    figure = Figure((_WIDTH, _WIDTH))
    axes = figure.add_axes((0.09, 0.12, 0.79, 0.79))
    pooling = -(-length // _MAP_PIXELS)
    starts = np.arange(0, length, pooling)
    pooled = np.maximum.reduceat(np.maximum.reduceat(np.triu(prediction.probabilities), starts), starts, axis=1)
    end = len(starts) * pooling - 0.5
    image = axes.imshow(pooled, _CONTACTS, vmin=0, vmax=1, extent=(-0.5, end, end, -0.5), interpolation="none")
    axes.plot([-0.5, length], [-0.5, length], color="0.8", linewidth=0.5)
    square = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * max(0.5, length / 600)
    for helices, colour in _by_kind(prediction):
        axes.add_collection(PolyCollection(list(_pairs(helices)[:, None] + square), facecolors=colour, linewidths=0))
    for number, (group, _, _) in enumerate(prediction.interactions[: _NUMBERED + length // 50], start=1):
        corner = group.second.start - 0.5, group.first.start - 0.5
        axes.add_patch(Rectangle(corner, len(group.second), len(group.first), fill=False, color=INTERACTION_COLOUR))
        if number <= _NUMBERED:
            axes.annotate(str(number), corner, (-2, 0), textcoords="offset points", ha="right", va="top", **_NUMBER)

    margin = _sequence_along(axes, prediction.query)
    numbers = tick_numbers(first, length, 10)
    for axis, label in ((axes.xaxis, "position j"), (axes.yaxis, "position i")):
        axis.set_ticks(np.array(numbers) - first, list(map(str, numbers)), fontsize=_FONT)
        axis.set_label_text(label, fontsize=_FONT)
    axes.set(xlim=(-0.5, length - 0.5 + margin), ylim=(length - 0.5, -0.5 - margin))
    axes.spines[:].set_visible(False)
    axes.add_patch(Rectangle((-0.5, -0.5), length, length, fill=False, linewidth=0.8, clip_on=False))
    scale = figure.colorbar(image, figure.add_axes((0.9, 0.12, 0.018, 0.35)))
    scale.set_label("probability of contact", fontsize=_FONT)
    scale.ax.tick_params(labelsize=_FONT)
    keys = [Patch(color=PAIR_COLOUR, label="base pair"), Patch(color=KNOT_COLOUR, label="pseudoknot")]
    keys.append(Patch(fill=False, color=INTERACTION_COLOUR, label="interaction"))
    keys += [Patch(color=colour, label=base) for base, colour in _BASE_COLOURS.items() if length > _LETTERED]
    _title_and_legend(figure, prediction, keys)
    return figure


def secondary_figure(prediction: Prediction) -> Figure:
    """Each nucleotide is shaded by the probability of its state: of its pair, or of having none."""
    query, secondary = prediction.query, prediction.secondary
    points = _layout(secondary.nested.dot_bracket())
    low, high = points.min(axis=0) - 2, points.max(axis=0) + 2
    inch = min(_WIDTH / (high - low).max(), 0.25)  # between neighbours
    height = inch * (high - low)[1] + 1.3
    figure = Figure((_WIDTH, height))
    axes = figure.add_axes((0, 0.8 / height, 1, 1 - 1.3 / height), aspect="equal")
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    unit = 72 * inch  # points

    axes.plot(*points.T, color="0.7", linewidth=0.08 * unit, zorder=1)
    for helices, colour in _by_kind(prediction):
        width = unit * (0.12 if colour == PAIR_COLOUR else 0.07)
        axes.add_collection(LineCollection(list(points[_pairs(helices)]), colors=colour, linewidths=width, zorder=1))
    for number, (group, probability, _) in enumerate(prediction.interactions[: _DRAWN + len(query) // 100], start=1):
        if not group.pseudoknot and probability >= 0.5:
            ends = points[list(group.best_contacts(prediction.probabilities, 1)[0])]
            axes.plot(*ends.T, color=INTERACTION_COLOUR, linewidth=1, linestyle=(0, (3, 2)), zorder=0)
            axes.annotate(str(number), ends.mean(axis=0), bbox={"color": "white", "pad": 0.5}, **_NUMBER, **_CENTRED)
    paired = prediction.base_pairs[np.arange(len(query)), secondary.partners]
    sureness = np.where(secondary.partners >= 0, paired, 1 - prediction.base_pairs.sum(axis=1))
    discs = axes.scatter(points[:, 0], points[:, 1], (0.8 * unit) ** 2, sureness, cmap=_SURENESS, vmin=0, vmax=1)
    discs.set(edgecolor="0.45", linewidth=unit / 40, zorder=2)
    _letters(axes, query, points, 0.58)

    first, room = prediction.first_number, np.exp(2j * np.pi * np.arange(16) / 16) * 1.35
    plane = points @ [1, 1j]
    for number in {first, first + len(query) - 1, *tick_numbers(first, len(query), max(len(query) // 10, 1))}:
        if number in (first, first + len(query) - 1) or 2 < number - first < len(query) - 3:
            places = plane[number - first] + room
            place = places[abs(places[:, None] - plane).min(axis=1).argmax()]  # the emptiest side
            axes.text(place.real, place.imag, str(number), fontsize=0.5 * unit, color="0.35", **_CENTRED)
    scale = figure.colorbar(discs, figure.add_axes((0.72, 0.45 / height, 0.22, 0.1 / height)), orientation="horizontal")
    scale.set_label("probability of its state", fontsize=_FONT, labelpad=1)
    scale.ax.tick_params(labelsize=_FONT)
    keys = [Line2D([], [], color=KNOT_COLOUR, label="pseudoknot")]
    keys.append(Line2D([], [], color=INTERACTION_COLOUR, linestyle="--", label="interaction"))
    _title_and_legend(figure, prediction, keys)
    return figure


def figure_bytes(figure: Figure, kind: Literal["svg", "pdf"]) -> bytes:
    """With text that a drawing program can edit, and without a date, so that one prediction gives one file."""
    undated = dict.fromkeys(("Date", "Creator", "Format", "Type") if kind == "svg" else ("CreationDate",))
    content = io.BytesIO()
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": kind, "pdf.fonttype": 42}), _ignore_missing_glyphs():
        figure.savefig(content, format=kind, metadata=undated)
    return content.getvalue()


@contextmanager
def _ignore_missing_glyphs() -> Iterator[None]:
    """A name may be in a script that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def _by_kind(prediction: Prediction) -> list[tuple[list[Helix], str]]:
    return [(prediction.secondary.levels[0], PAIR_COLOUR), (prediction.secondary.pseudoknots, KNOT_COLOUR)]


def _pairs(helices: list[Helix]) -> NDArray[np.intp]:
    return np.array([pair for helix in helices for pair in helix.pairs], int).reshape(-1, 2)


def _layout(brackets: str) -> NDArray[np.floating]:
    """[length, 2], with neighbours about 1 apart, turned so that the drawing is wide rather than tall."""
    place = RNA.naview_xy_coordinates if "(" in brackets else RNA.simple_xy_coordinates
    points = np.array([(point.X, point.Y) for point in place(brackets)])[: len(brackets)] / _LAYOUT_UNIT
    for _ in range(40):  # NAView crowds bulges
        i, j = KDTree(points).query_pairs(0.95, output_type="ndarray").T
        offsets = points[i] - points[j]
        pushes = 0.25 * offsets * (1 / np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=0.1) - 1)
        np.add.at(points, np.append(i, j), np.concatenate([pushes, -pushes]))
    width, height = np.ptp(points, axis=0)
    return points @ [[0, -1], [1, 0]] if height > 1.2 * width else points


def _letters(axes: Axes, query: str, places: NDArray, size: float) -> None:
    """As shapes in the axes' units, since thousands of Text objects take seconds."""
    flip = -1 if axes.yaxis_inverted() else 1
    for base in sorted(set(query)):
        glyph = TextPath((0, 0), base, size=size)
        centre = glyph.get_extents().get_points().mean(axis=0)
        shape = glyph.transformed(Affine2D().translate(*-centre).scale(1, flip))
        own = places[np.array(list(query)) == base]
        shapes = [shape.transformed(Affine2D().translate(*place)) for place in own]
        axes.add_collection(PathCollection(shapes, facecolors="black", linewidths=0, zorder=3), autolim=False)


def _sequence_along(axes: Axes, query: str) -> float:
    """On the top and the right of the map. Returns the room that it takes, in positions."""
    length = len(query)
    if length <= _LETTERED:
        size, along = min(1.15, length / 40), np.arange(length)
        places = np.stack([along, np.full(length, -0.5 - 0.7 * size)], axis=1)
        _letters(axes, query * 2, np.concatenate([places, places[:, ::-1] * [-1, 1] + [length - 1, 0]]), size)
        return 1.4 * size
    colours, width = np.array([[to_rgb(_BASE_COLOURS.get(base, "white")) for base in query]]), length / 60
    end = length - 0.5
    axes.imshow(colours, extent=(-0.5, end, -0.5, -0.5 - width), interpolation="none")
    axes.imshow(colours.transpose(1, 0, 2), extent=(end, end + width, end, -0.5), interpolation="none")
    return width


def _title_and_legend(figure: Figure, prediction: Prediction, keys: Sequence[Patch | Line2D]) -> None:
    facts = prediction.facts()
    title_font, details_font = FontProperties(size=_FONT + 2, weight="bold"), FontProperties(size=_FONT)
    lines = _wrap_to_figure(one_line(prediction.name), title_font)
    details = [f"{key} {facts[key]}" for key in ("query", "family", "confidence") if key in facts]
    details_lines = _wrap_to_figure(", ".join(details), details_font)
    if len(details_lines) > 1:  # a separate paragraph for each, so that a long query name cannot displace the others
        details_lines = [line for detail in details for line in _wrap_to_figure(detail, details_font)]
    lines += details_lines
    _extend_top_margin(figure, _CAPTION_LINE_HEIGHT * (len(lines) - 2))  # the layouts reserve two lines
    height = figure.get_figheight()
    for index, (line, font) in enumerate(lines):
        y = 1 - (0.1 + _CAPTION_LINE_HEIGHT * index) / height
        figure.text(0.09, y, line, fontproperties=font, va="top", parse_math=False)
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0.075, 0.08 / height)}
    figure.legend(handles=keys, ncols=len(keys), fontsize=_FONT, frameon=False, handlelength=1.4, **place)


def _wrap_to_figure(text: str, font: FontProperties) -> list[tuple[str, FontProperties]]:
    def measure_width(line: str) -> float:
        return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / 72

    with _ignore_missing_glyphs():
        return [(line, font) for line in wrap_caption(text, measure_width, _CAPTION_WIDTH)]


def _extend_top_margin(figure: Figure, inches: float) -> None:
    """Make `figure` taller by `inches`, keeping the size of its axes and their distance from the bottom."""
    scale = figure.get_figheight() / (figure.get_figheight() + inches)
    figure.set_figheight(figure.get_figheight() + inches)
    for axes in figure.axes:
        left, bottom, width, height = axes.get_position(original=True).bounds
        axes.set_position((left, bottom * scale, width, height * scale))
