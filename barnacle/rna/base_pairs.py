"""Which bases pair."""

WATSON_CRICK = ("AU", "CG")
CANONICAL = (*WATSON_CRICK, "GU")
CAN_PAIR = tuple(spelling for pair in CANONICAL for spelling in (pair, pair[::-1]))


def base_indices(pairs: tuple[str, ...]) -> tuple[tuple[int, int], ...]:
    """Each pair's two places in ACGU.

    >>> base_indices(CANONICAL)
    ((0, 3), (1, 2), (2, 3))
    """
    return tuple(("ACGU".index(pair[0]), "ACGU".index(pair[1])) for pair in pairs)
