from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageDraw

from barnacle.structure.captions import wrap_caption
from barnacle.structure.figures import map_figure, secondary_figure
from barnacle.structure.plot import contact_png
from barnacle.structure.prediction import Source

NAME = "Saccharomyces cerevisiae mitochondrial phenylalanine transfer RNA, unmodified in vitro transcript"
QUERY_NAME = "NC_001224.1/77431-77505 Saccharomyces cerevisiae S288c mitochondrion, complete genome"
FAMILY = "tRNA (RF00005), positions 1-76; TPP riboswitch (RF00059), positions 80-160"


@pytest.fixture
def prediction(trna):
    return replace(trna[1], name=NAME, source=Source(query=QUERY_NAME, family=FAMILY))


@pytest.mark.parametrize("draw_figure", [map_figure, secondary_figure])
def test_a_caption_is_complete_and_lies_above_the_axes(prediction, draw_figure):
    figure = draw_figure(prediction)
    caption = " ".join(text.get_text() for text in figure.texts)
    assert all(part in caption for part in (NAME, QUERY_NAME, FAMILY, "confidence"))
    for box in (text.get_window_extent() for text in figure.texts):
        assert box.x1 < figure.bbox.x1
        assert figure.axes[0].bbox.y1 < box.y0 < box.y1 < figure.bbox.y1


def test_the_png_caption_is_complete(prediction, monkeypatch):
    texts = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda self, xy, text, *options: texts.append(text))
    contact_png(prediction)
    assert f"{NAME}, query {QUERY_NAME}" in " ".join(texts)


def test_wrapping_never_cuts_a_word_that_fits_a_line():
    rng = np.random.default_rng(0)
    for _ in range(100):
        words = ["w" * length for length in rng.integers(1, 15, rng.integers(0, 30))]
        lines = wrap_caption(" ".join(words), lambda line: 1.5 * len(line), 45)
        wrapped_words = " ".join(lines).removesuffix("...").split()
        assert wrapped_words == words[: len(wrapped_words)]
        assert len(wrapped_words) == len(words) or lines[-1].endswith("...")
        assert all(len(line) <= 30 for line in lines)
    assert wrap_caption("w" * 50, len, 30) == ["w" * 30, "w" * 20]
