"""Line wrapping for figure captions."""

import textwrap
from collections.abc import Callable

_MAX_LINE_LENGTH = 200  # characters
_MAX_LINE_COUNT = 4


def wrap_caption(text: str, measure_width: Callable[[str], float], max_width: float) -> list[str]:
    """Wrap `text` between words so that `measure_width` of each line is at most `max_width`.

    Only a word that is wider than a line is split. Words beyond _MAX_LINE_COUNT lines are replaced by an ellipsis.

    >>> wrap_caption("family tRNA (RF00005) at 37-112", len, 24)
    ['family tRNA (RF00005) at', '37-112']
    """
    line_length = min(len(text) + 4, _MAX_LINE_LENGTH)
    while True:
        lines = textwrap.wrap(text, line_length, max_lines=_MAX_LINE_COUNT, placeholder=" ...", break_on_hyphens=False)
        widest_line = max(lines, key=measure_width, default="")
        if (width := measure_width(widest_line)) <= max_width:
            return lines
        line_length = min(line_length - 1, int(len(widest_line) * max_width / width))
