"""Default inputs: the fetched data or, for a rehearsal without it, the simulated examples.

A rehearsal is a run of the debug preset, or a dry run.
"""

from functools import cache
from pathlib import Path

from barnacle.datasets.public import FAMILY_LISTS, PROFILES, RFAM, data_folder, found
from barnacle.display import say
from barnacle.errors import require
from barnacle.weights import DEFAULT_BACKBONE
from launch.settings import with_absolute_paths


def corpus(rehearsal: bool) -> tuple[Path, ...]:
    return found(RFAM) or _example("CORPUS", rehearsal, "--corpus", RFAM)


def families(rehearsal: bool) -> tuple[Path, ...]:
    return found(*FAMILY_LISTS) or _example("FAMILY_LIST", rehearsal, "--families", FAMILY_LISTS[0])


def profiles(rehearsal: bool) -> tuple[Path, ...]:
    return found(PROFILES) or _example("PROFILES", rehearsal, "--train", PROFILES)


def backbone(rehearsal: bool) -> Path:
    require(rehearsal, "give --backbone: a run of launch.pretrain, or inpainting for the shipped one")
    return DEFAULT_BACKBONE


def excluded(*lists: Path) -> tuple[Path, ...]:
    """These lists and the fetched ones: naming one's own must not let the benchmark's test families in."""
    return tuple(dict.fromkeys(with_absolute_paths((*found(*FAMILY_LISTS), *lists))))


def _example(name: str, rehearsal: bool, option: str, public: str) -> tuple[Path, ...]:
    from barnacle.datasets import examples  # late, as it loads numpy, which --help does without

    missing = f"{data_folder()} has no {public}"
    require(rehearsal, f"{missing}: run barnacle fetch, set BARNACLE_DATA to a folder with it, or give {option}")
    _say_once(f"{missing}, so simulated examples stand in for it; barnacle fetch downloads the real data")
    return (examples.example(getattr(examples, name)),)


_say_once = cache(say)  # a sweep resolves every trial
