"""The files that a contact run computes once: their names, and writing those that are missing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py

from barnacle.contacts.config import ContactsConfig
from barnacle.display import progress_bar
from barnacle.errors import Interrupted
from barnacle.io.cache import CachedFile, cached_file
from barnacle.io.families import Family
from barnacle.io.files import digest
from barnacle.model.storage import backbone_file
from barnacle.training.context import Context
from barnacle.training.run_folder import to_plain

FORMAT_VERSION = 1
# Raise this whenever the same settings would give other values, so that older files are made anew.
FEATURES_VERSION = 2

Job = tuple[CachedFile, Callable[[h5py.Group], None]]  # a file, and what fills it


def planner(config: ContactsConfig, folder: Path) -> Callable[[dict[str, Any]], CachedFile]:
    """Names files by their own recipes, and by the backbone and settings that all share."""
    assert config.backbone is not None
    shared = {
        "format": FORMAT_VERSION,
        "features_version": FEATURES_VERSION,
        "backbone": digest(backbone_file(config.backbone)),
        "features": to_plain(config.features),
        "cutoff": config.cutoff,
    }
    return lambda recipe: cached_file(folder, shared | recipe)


def family_recipe(family: Family) -> dict[str, object]:
    return {"alignment": digest(family.alignment), "structure": digest(family.structure), "chain": family.chain}


def write_missing(jobs: Sequence[Job], context: Context) -> None:
    missing = [(cached, fill) for cached, fill in jobs if not cached.is_whole()]
    stopped = False
    with progress_bar("extracting", len(missing), shown=context.world.leads and not context.part) as show:
        for done, (cached, fill) in enumerate(missing):
            if stopped := bool(done) and context.should_stop():
                break
            show(done, "")
            with cached.creating(FORMAT_VERSION) as file:
                fill(file)
    if any(context.world.gather(stopped)):
        raise Interrupted
