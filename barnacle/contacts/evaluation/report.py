"""An evaluation as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from barnacle.contacts.evaluation import plots
from barnacle.contacts.evaluation.scoring import HEADLINE, Method, summary
from barnacle.contacts.evaluation.structures import STRUCTURE_METRICS
from barnacle.io.files import write_whole

_METRICS = HEADLINE | {"top_l_confident": "top-L at 0.5", "precision": "precision", "recall": "recall", "f1": "F1"}


def write_report(path: Path, methods: Sequence[Method], scored: plots.Results) -> None:
    models = {method.name: method.model for method in methods if method.model}
    by_family: dict[str, list] = {}
    for name, results in scored.items():
        for each in results:
            by_family.setdefault(each.family.name, []).append((name, each))
    curves = {"Precision of the top k·L": plots.top_k_figure, "Accuracy against depth": plots.depth_figure}
    figures = {title: _image(draw(scored)) for title, draw in curves.items()}
    if models:
        figures["Calibration"] = _image(plots.calibration_figure({name: scored[name] for name in models}))
    environment = jinja2.Environment(loader=jinja2.PackageLoader("barnacle.contacts.evaluation", "."), autoescape=True)
    page = environment.get_template("report.html").render(
        metrics=_METRICS | (STRUCTURE_METRICS if models else {}),
        summaries={name: summary(results) for name, results in scored.items()},
        overlaps={method.name: method.overlaps([each.family for each in scored[method.name]]) for method in methods},
        figures=figures,
        importances={name: _image(plots.importance_figure(name, model)) for name, model in models.items()},
        maps={family: _image(plots.comparison_figure(named[:2])) for family, named in by_family.items()},
    )
    write_whole(path, page.encode())


def _image(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
