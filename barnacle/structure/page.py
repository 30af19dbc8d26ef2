"""A prediction as one self-contained HTML page."""

import jinja2

from barnacle.structure.confidence import in_words
from barnacle.structure.prediction import Prediction, one_line

_LINE = 100  # nt of the sequence on one line
_ADVICE = {
    "high": "Expect the helices to be right, and most of the likely interactions.",
    "medium": "Expect most helices to be right. Treat the interactions as leads.",
    "low": "Whole helices may be wrong. Relatives or probing data would help.",
    "very low": "Do not build on it. This RNA may have no single fold, or one that the model cannot see.",
}


def page(prediction: Prediction, secondary_svg: bytes, map_svg: bytes) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("barnacle.structure", "."), autoescape=True)
    query, brackets, words = prediction.query, prediction.secondary.dot_bracket(), in_words(prediction.confidence)
    return environment.get_template("page.html").render(
        prediction=prediction,
        name=one_line(prediction.name),
        words=words,
        advice=_ADVICE[words],
        secondary=_inline(secondary_svg),
        map=_inline(map_svg),
        lines=[
            (start + prediction.first_number, query[start : start + _LINE], brackets[start : start + _LINE])
            for start in range(0, len(query), _LINE)
        ],
    )


def _inline(svg: bytes) -> str:
    return svg[svg.index(b"<svg") :].decode()
