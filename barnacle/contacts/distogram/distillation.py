"""The distillation set: alignments that have a consensus secondary structure, but no 3D one."""

from pathlib import Path
from typing import Any

import numpy as np

from barnacle.contacts.config import DISTILLATION_FOLDER, ContactsConfig
from barnacle.datasets.consensus import family_odds
from barnacle.datasets.corpus import CORPUS_FILE, Corpus, permitted_alignments, write_corpus
from barnacle.errors import require
from barnacle.training.context import Context


def write_distillation_corpus(config: ContactsConfig, folder: Path, context: Context) -> dict[str, Any]:
    """No listed family's structure is in it, whatever its split."""
    alignments = permitted_alignments(config.corpus, (*config.families, *config.exclude), hold_out_benchmark=True)
    write_corpus(folder / CORPUS_FILE, alignments)
    families = int(np.count_nonzero(family_odds(Corpus(folder / CORPUS_FILE))))
    require(families, f"{', '.join(map(str, config.corpus))}: no unlisted alignment has base pairs in SS_cons")
    return {"families": families}


def distilled_families(run: Path) -> tuple[str, ...]:
    corpus = Corpus(run / DISTILLATION_FOLDER / CORPUS_FILE)
    return tuple(corpus.names[family] for family in np.flatnonzero(family_odds(corpus)))
