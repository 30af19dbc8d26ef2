"""A whole pre-training run: tokenise the corpus, train, save the backbone."""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from barnacle.datasets.corpus import CORPUS_FILE, NO_STRUCTURE, Corpus, permitted_alignments, write_corpus
from barnacle.errors import require
from barnacle.model.storage import BACKBONE_FILE, BackboneCard, TrainedBackbone, backbone_file
from barnacle.pretrain.config import PretrainConfig
from barnacle.pretrain.data import PretrainData
from barnacle.pretrain.objective import PretrainObjective
from barnacle.training.context import Context
from barnacle.training.journal import FolderJournal
from barnacle.training.loop import train
from barnacle.training.run_folder import CHECKPOINT_FILE, pin_inputs


def pretrain(config: PretrainConfig, folder: Path, context: Context) -> dict[str, float]:
    """Returns the validation metrics of the saved backbone."""
    world = context.world
    start_files = [backbone_file(config.start_from)] if config.start_from else []
    # Without a checkpoint, the corpus may be that of a failed attempt with other settings.
    if world.leads:
        pin_inputs(folder, (*config.corpus, *config.exclude, *start_files))
        if not ((folder / CHECKPOINT_FILE).exists() and (folder / CORPUS_FILE).exists()):
            alignments = permitted_alignments(config.corpus, config.exclude, config.hold_out_benchmark)
            write_corpus(folder / CORPUS_FILE, alignments)
    world.wait()
    corpus = Corpus(folder / CORPUS_FILE)
    taught = np.flatnonzero((corpus.index["partners"] != NO_STRUCTURE) & bool(config.base_pairs.weight))
    require(len(taught) or config.weights.keys() != {"base_pairs"}, "no alignment of the corpus has SS_cons")

    torch.manual_seed(config.training.seed)
    objective = PretrainObjective(config, world)
    card = BackboneCard(config.backbone, config.sampling.depth, (), ())
    if config.start_from:  # a checkpoint's weights replace these
        start = TrainedBackbone.load(config.start_from)
        objective.backbone.load_state_dict(start.network.state_dict())
        card = replace(card, seen=start.card.seen, taught=start.card.taught)
    with FolderJournal(folder, writes=world.leads) as journal:
        progress = train(objective, *split_corpus(corpus, config), config.training, context, journal)
    if world.leads:
        if config.training.steps:
            seen = dict.fromkeys([*card.seen, *corpus.names])
            supervised = dict.fromkeys([*card.taught, *(corpus.names[index] for index in taught)])
            card = replace(card, seen=tuple(seen), taught=tuple(supervised))
        TrainedBackbone(card, objective.backbone).save(folder / BACKBONE_FILE)
    return progress.validation


def split_corpus(corpus: Corpus, config: PretrainConfig) -> tuple[PretrainData, PretrainData]:
    """Training and validation data. The split goes by name, so runs of any seed can be compared."""
    order = np.argsort([zlib.crc32(name.encode()) for name in corpus.names], kind="stable")
    held = min(config.validation_families, max(1, len(order) // 5))
    return PretrainData(corpus, np.sort(order[held:]), config), PretrainData(corpus, np.sort(order[:held]), config)
