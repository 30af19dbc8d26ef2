"""The network's examples on disk. Folding and covariation cost as much as a training step, so they are done once.

A file has a group for each molecule, with its labels and a subgroup for each variant of its inputs. Those of
its stand-ins are numbered.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from barnacle.contacts.cached import family_recipe, planner, write_missing
from barnacle.contacts.config import DISTILLATION_FOLDER, ContactsConfig
from barnacle.contacts.distogram.augmentation import partly_covered, simulated_probing, with_bad_rows
from barnacle.contacts.distogram.domains import domains
from barnacle.contacts.distogram.network import THRESHOLDS
from barnacle.contacts.distogram.stand_ins import stand_in
from barnacle.contacts.inputs import Probing, network_features, pair_inputs
from barnacle.contacts.labels import closest_distances, find_base_pairs, read_residues
from barnacle.contacts.splits import distillation_size, run_families
from barnacle.datasets.consensus import draw_sample, family_odds
from barnacle.datasets.corpus import CORPUS_FILE, Corpus
from barnacle.io.alignments import read_alignment
from barnacle.io.cache import CachedFile
from barnacle.io.families import Family
from barnacle.io.files import digest
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alphabet import Tokens
from barnacle.rna.distances import atom_coordinates
from barnacle.rna.rows import Pool
from barnacle.training.context import Context

EXAMPLE_FOLDER = "evidence"
LONG_CROP = 1.75  # times the usual one. A few such crops keep the network right on longer RNAs
LONG_CROP_SHARE = 0.15
_LONGEST_WHOLE = 800  # nt; a longer chain is learned as domains
_SAMPLES_PER_FILE = 50
_STORED_ROWS = 32
_PROBED_SHARE = 0.1  # of the distillation set
_ALIGNED_EVERY = 3  # of the stand-ins, since an alignment takes longer to fold


def family_files(config: ContactsConfig, folder: Path) -> dict[Family, CachedFile]:
    plan = planner(config, folder / EXAMPLE_FOLDER)
    return {family: plan(_recipe(config) | family_recipe(family)) for family in run_families(config)}


def distillation_files(config: ContactsConfig, folder: Path) -> dict[CachedFile, range]:
    """Each file, and the numbers of its samples."""
    if not (count := distillation_size(config)):
        return {}
    shared = _recipe(config) | {"corpus": digest(folder / DISTILLATION_FOLDER / CORPUS_FILE)}
    spans = (range(first, min(count, first + _SAMPLES_PER_FILE)) for first in range(0, count, _SAMPLES_PER_FILE))
    plan = planner(config, folder / EXAMPLE_FOLDER)
    return {plan(shared | {"samples": [span.start, span.stop]}): span for span in spans}


def _recipe(config: ContactsConfig) -> dict[str, object]:
    settings = config.refiner
    recipe = {"seed": config.seed, "crop": settings.crop, "hints": settings.hints, "track": settings.alignment_track}
    return recipe | {"stand_ins": settings.stand_ins, "generation": settings.generation}


def write_examples(config: ContactsConfig, folder: Path, context: Context) -> None:
    """This part's share of the files."""
    writer = _Writer(config, context)
    jobs = {file: partial(writer.family, family) for family, file in family_files(config, folder).items()}
    if files := distillation_files(config, folder):
        corpus = Corpus(folder / DISTILLATION_FOLDER / CORPUS_FILE)
        odds = family_odds(corpus)
        jobs |= {file: partial(writer.samples, corpus, odds, numbers) for file, numbers in files.items()}
    write_missing(list(jobs.items())[context.part :: context.parts], context)


def _with_some_rows(query: Tokens, tokens: Tokens, rng: np.random.Generator) -> Tokens:
    rows = np.concatenate([query, tokens[rng.permutation(len(tokens))[: rng.choice([4, 12, 32, 100])]]])
    rows = with_bad_rows(rows, rng) if rng.random() < 0.3 else rows
    return partly_covered(rows, rng) if rng.random() < 0.25 else rows


class _Writer:
    def __init__(self, config: ContactsConfig, context: Context) -> None:
        assert config.backbone is not None
        self.config, self.device = config, context.world.device
        self.seed = config.seed + (config.refiner.generation << 16)
        self.backbone = TrainedBackbone.load(config.backbone).on(self.device, context.runtime.backend)
        self.features = network_features(config.features.for_readout(self.backbone.network.readout), config.refiner)

    def family(self, family: Family, file: h5py.Group) -> None:
        alignment, settings = read_alignment(family.alignment), self.config.refiner
        rng = np.random.default_rng([self.seed, *alignment.tokens[0]])
        residues = read_residues(family.structure, family.chain, alignment.query)
        paired, whole = find_base_pairs(residues), alignment.length <= _LONGEST_WHOLE
        molecules = [np.arange(alignment.length)] if whole else domains(paired, settings.crop, rng)
        for number, positions in enumerate(molecules):
            group, own = file.create_group(str(number)), [residues[position] for position in positions]
            tokens, base_pairs = alignment.tokens[:, positions], paired[np.ix_(positions, positions)]
            reach = self.config.cutoff * max(THRESHOLDS)
            nearest = closest_distances(own, reach)
            group["nearest"] = (nearest / self.config.cutoff).astype(np.float16)
            group["coordinates"] = atom_coordinates(own)
            group["base_pairs"] = np.argwhere(base_pairs).astype(np.int16)
            self._store(group, "alone", tokens[:1], positions)
            if settings.hints and (whole or rng.random() < _PROBED_SHARE):
                self._store(group, "probed", tokens[:1], positions, simulated_probing(base_pairs, rng))
            if alignment.depth > 1:
                self._store(group, "aligned", tokens, positions)
            if alignment.depth > 2 and whole:
                others = 1 + rng.permutation(alignment.depth - 1)[: rng.choice([3, 8, 24])]
                self._store(group, "shallow", with_bad_rows(tokens[np.append(0, others)], rng), positions)
            for copy in range(1, 1 + settings.stand_ins):
                query = stand_in(tokens, base_pairs, nearest, rng)[None]
                self._store(group, f"alone{copy}", query, positions)
                if alignment.depth > 1 and copy % _ALIGNED_EVERY == 0:
                    self._store(group, f"aligned{copy}", _with_some_rows(query, tokens, rng), positions)

    def samples(self, corpus: Corpus, odds: NDArray, numbers: range, file: h5py.Group) -> None:
        settings = self.config.refiner
        for number in numbers:
            rng, group = np.random.default_rng([self.seed, number]), file.create_group(str(number))
            length = round(settings.crop * (LONG_CROP if rng.random() < LONG_CROP_SHARE else 1))
            alignment, base_pairs = draw_sample(corpus, odds, length, rng)
            group["base_pairs"] = np.argwhere(base_pairs).astype(np.int16)
            probing = simulated_probing(base_pairs, rng) if settings.hints and rng.random() < _PROBED_SHARE else None
            tokens = with_bad_rows(alignment.tokens, rng) if rng.random() < 0.3 else alignment.tokens
            self._store(group, "aligned", tokens, np.arange(alignment.length), probing)

    def _store(
        self, molecule: h5py.Group, variant: str, tokens: Tokens, positions: NDArray, probing: Probing | None = None
    ) -> None:
        pool = Pool.of(tokens)
        inputs = pair_inputs(self.backbone, pool, tokens, self.features, probing)
        rows = pool.draw(min(len(pool.tokens), _STORED_ROWS), np.random.default_rng(0))
        crop = inputs.crop(torch.arange(inputs.length, device=self.device))
        crop = replace(crop, positions=torch.from_numpy(positions), rows=torch.from_numpy(rows))
        group = molecule.create_group(variant)
        for name, value in vars(crop).items():
            if value is not None:
                group[name] = (value.half() if value.is_floating_point() else value).cpu().numpy()
