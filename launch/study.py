"""The Optuna study behind a search."""

from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

from barnacle.errors import InputError
from launch.sweep_file import Range, Sweep

STUDY_FILE = "study.log"


def distributions(sweep: Sweep) -> dict[str, BaseDistribution]:
    spaces: dict[str, BaseDistribution] = {}
    for name, axis in sweep.search.items():
        try:
            if not isinstance(axis, Range):
                spaces[name] = CategoricalDistribution(axis)
            elif isinstance(axis.low, int) and isinstance(axis.high, int) and not isinstance(axis.step, float):
                spaces[name] = IntDistribution(axis.low, axis.high, axis.log, axis.step or 1)
            else:
                spaces[name] = FloatDistribution(axis.low, axis.high, axis.log, axis.step)
        except ValueError as error:
            raise InputError(f"search.{name}: {error}") from error
    return spaces


class SearchTrial:
    """A part's trial in the study: the one that it had before it was stopped, or a new one."""

    def __init__(self, sweep: Sweep, folder: Path, part: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # An append-only journal under a symbolic-link lock is safe on NFS, as SQLite is not.
        storage = JournalStorage(JournalFileBackend(str(folder / STUDY_FILE)))
        self.study = optuna.create_study(
            storage=storage,
            study_name="sweep",
            load_if_exists=True,
            sampler=optuna.samplers.TPESampler(seed=sweep.seed * 1_000_003 % 2**31 + part),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        )
        earlier = [trial for trial in self.study.trials if trial.user_attrs.get("part") == part]
        if earlier:
            identifier = storage.get_trial_id_from_study_id_trial_number(
                storage.get_study_id_from_name("sweep"), earlier[0].number
            )
            self.trial = optuna.Trial(self.study, identifier) if earlier[0].state == TrialState.RUNNING else None
            self.point: dict[str, Any] = earlier[0].params
        else:
            self.trial = self.study.ask(distributions(sweep))
            self.trial.set_user_attr("part", part)
            self.point = self.trial.params

    def should_prune(self, step: int, cost: float) -> bool:
        if self.trial is None:  # a failed trial that is run again has left the study
            return False
        self.trial.report(cost, step)
        return self.trial.should_prune()

    def finish(self, state: str, value: float | None = None) -> None:
        if self.trial is not None:
            self.study.tell(self.trial, value, TrialState[state])
