"""The families and folds of a contact run."""

from barnacle.contacts.config import ContactsConfig
from barnacle.datasets.splits import folds_of, hold_out, training_families
from barnacle.io.families import Family


def run_families(config: ContactsConfig) -> list[Family]:
    return training_families(config.families, config.as_listed)


def network_folds(config: ContactsConfig) -> list[list[str]]:
    """The groups of each fold that distogram networks are blind to.

    There is none beside fine-tuning, whose maps of the training families no fold could be blind to.
    """
    if config.fine_tune or config.model == "regression" or not config.refiner.folds:
        return []
    enough = config.refiner.enough_held_out
    return _folds(config) if enough is None or config.folds else last_folds(config, enough)


def hidden_from_networks(config: ContactsConfig) -> list[list[str]]:
    """For each distogram network, the groups that it is blind to."""
    return [fold for fold in network_folds(config) for _ in range(config.refiner.members)]


def last_folds(config: ContactsConfig, families: int) -> list[list[str]]:
    """As many folds as hold this many families. The largest groups, which training needs most, are in the first."""
    folds, groups, chosen = _folds(config), [family.group for family in run_families(config)], list[list[str]]()
    while folds and sum(group in fold for group in groups for fold in chosen) < families:
        chosen.append(folds.pop())
    return chosen


def _folds(config: ContactsConfig) -> list[list[str]]:
    families = run_families(config)
    count = min(config.refiner.folds, len({family.group for family in families}))
    return folds_of(families, count, config.seed, config.as_listed)


def distillation_size(config: ContactsConfig) -> int:
    return config.refiner.lessons if config.corpus else 0


def boosting_families(config: ContactsConfig) -> list[Family]:
    """Those that some network is blind to, or all where there is no network."""
    hidden = {group for fold in network_folds(config) for group in fold}
    return [family for family in run_families(config) if family.group in hidden or not hidden]


def split_families(config: ContactsConfig) -> tuple[list[Family], list[Family]]:
    families = [family for family in boosting_families(config) if family.group not in config.leave_out]
    return hold_out(families, config.validation_share, config.seed)
