"""Early stopping, for networks and boosters alike."""

from dataclasses import dataclass, field


@dataclass(kw_only=True)
class EarlyStopping:
    """The best validation so far. A checkpoint's header inherits these fields, so a resumed fit stops where it would.

    >>> stopping = EarlyStopping()
    >>> [stopping.observe({"cost": cost}, patience=2) for cost in (3.0, 1.0, 2.0, 1.0)]
    [True, True, False, False]
    >>> stopping.cost, stopping.exhausted(patience=2)
    (1.0, True)
    """

    validation: dict[str, float] = field(default_factory=dict)  # the metrics of the model that the fit will keep
    cost: float | None = None  # of that model
    stale_validations: int = 0  # since then

    def observe(self, metrics: dict[str, float], patience: int | None) -> bool:
        """Whether the model with these metrics is the one to keep. Without `patience` the latest always is."""
        keep = patience is None or self.cost is None or metrics["cost"] < self.cost
        if keep:
            self.cost, self.validation = metrics["cost"], metrics
        self.stale_validations = 0 if keep else self.stale_validations + 1
        return keep

    def exhausted(self, patience: int | None) -> bool:
        return patience is not None and self.stale_validations >= patience
