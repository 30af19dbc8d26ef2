"""The contact map as a PNG. It is drawn with Pillow, because importing Matplotlib takes longer than a prediction."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from barnacle.structure.captions import wrap_caption
from barnacle.structure.prediction import Prediction, one_line

CONTACT_COLOURS = ((255, 255, 255), (198, 219, 239), (107, 174, 214), (33, 113, 181), (8, 48, 107))  # from 0 to 1
PAIR_COLOUR, KNOT_COLOUR, INTERACTION_COLOUR = "#222222", "#cc3311", "#ee7733"
_LEAST_SIDE, _MOST_SIDE = 600, 2000  # pixels of the map
_LINE_HEIGHT = 1.6  # em


def tick_numbers(first: int, length: int, most: int) -> range:
    """Round numbers among a query's own.

    >>> list(tick_numbers(101, 76, 10))
    [110, 120, 130, 140, 150, 160, 170]
    """
    step = next(step for power in range(9) for base in (1, 2, 5) if (step := base * 10**power) * most >= length)
    return range(first + -first % step, first + length, step)


def contact_png(prediction: Prediction) -> bytes:
    """Contacts above the diagonal, with the interactions boxed; the secondary structure's pairs below it."""
    length, first = len(prediction.query), prediction.first_number
    side = min(length * -(-_LEAST_SIDE // length), _MOST_SIDE)
    cell, em = side / length, side // 42
    font, facts = ImageFont.load_default(em), prediction.facts()
    query = f", query {facts['query']}" if "query" in facts else ""
    caption = wrap_caption(one_line(prediction.name) + query, font.getlength, side + 6 * em)
    caption.append(f"effective depth {prediction.effective_depth:.0f}, confidence {facts['confidence']}")
    left, top = 6 * em, round((1.8 + _LINE_HEIGHT * len(caption)) * em)
    image = Image.new("RGB", (left + side + 7 * em, top + side + 5 * em), "white")
    image.paste(_coloured(np.triu(prediction.probabilities)).resize((side, side), Image.Resampling.BOX), (left, top))
    draw = ImageDraw.Draw(image)

    def box(rows: range, columns: range, margin: float = 0) -> tuple[float, float, float, float]:
        x, y = left + columns.start * cell, top + rows.start * cell
        width, height = max(len(columns) * cell - 1, 1), max(len(rows) * cell - 1, 1)
        return x - margin, y - margin, x + width + margin, y + height + margin

    def write(x: float, y: float, text: str, anchor: str, colour: str = "black") -> None:
        draw.text((x, y), text, colour, font, anchor)

    draw.line((left, top, left + side, top + side), "#cccccc")
    for level, helices in enumerate(prediction.secondary.levels):
        for i, j in (pair for helix in helices for pair in helix.pairs):
            draw.rectangle(box(range(j, j + 1), range(i, i + 1)), KNOT_COLOUR if level else PAIR_COLOUR)
    for group, _, _ in prediction.interactions:
        draw.rectangle(box(group.first, group.second, margin=2), outline=INTERACTION_COLOUR, width=2)
    draw.rectangle((left - 1, top - 1, left + side, top + side), outline="black")
    for number in tick_numbers(first, length, 8):
        along = (number - first + 0.5) * cell
        draw.line((left + along, top + side, left + along, top + side + em / 3), "black")
        draw.line((left - em / 3, top + along, left, top + along), "black")
        write(left + along, top + side + em / 2, str(number), "ma")
        write(left - em / 2, top + along, str(number), "rm")

    scale = left + side + em
    image.paste(_coloured(np.linspace(1, 0, side)[:, None].repeat(em, axis=1)), (scale, top))
    draw.rectangle((scale - 1, top - 1, scale + em, top + side), outline="black")
    for value in (0, 0.25, 0.5, 0.75, 1):
        write(scale + 1.5 * em, top + side * (1 - value), f"{value:g}", "lm")
    for index, line in enumerate(caption):
        write(left, (1 + _LINE_HEIGHT * index) * em, line, "la")
    x = float(left)
    legend = {"contact probability": "#2171b5", "interaction": INTERACTION_COLOUR, "base pair": PAIR_COLOUR}
    for text, colour in (legend | {"pseudoknot": KNOT_COLOUR}).items():
        write(x, top + side + 2.7 * em, text, "la", colour)
        x += font.getlength(text) + 2 * em

    notes, png = PngInfo(), io.BytesIO()
    for heading, text in facts.items():
        notes.add_text(heading, text)
    image.save(png, "png", compress_level=2, pnginfo=notes)
    return png.getvalue()


def _coloured(values: np.ndarray) -> Image.Image:
    stops = np.linspace(0, 255, len(CONTACT_COLOURS))
    palette = np.stack([np.interp(range(256), stops, channel) for channel in zip(*CONTACT_COLOURS, strict=True)], 1)
    image = Image.fromarray((255 * values).round().astype(np.uint8))
    image.putpalette(palette.astype(np.uint8).tobytes())
    return image.convert("RGB")
