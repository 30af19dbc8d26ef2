"""From the profile files to the sets that training reads. Each step's result is a cached file."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from barnacle.datasets.consensus import family_odds
from barnacle.datasets.corpus import Corpus, permitted_alignments, write_corpus
from barnacle.display import progress_bar, say
from barnacle.errors import require
from barnacle.io.cache import cached_file
from barnacle.io.files import digest
from barnacle.io.hdf5 import Datasets, append, growing
from barnacle.io.profiles import Profile, read_profiles, sequence_files
from barnacle.model.storage import model_file
from barnacle.reactivity.config import MODEL_FILE, DataConfig, ReactivityConfig
from barnacle.reactivity.data import ReactivityData
from barnacle.reactivity.model import ReactivityModel
from barnacle.reactivity.natural import natural_profiles
from barnacle.reactivity.priors import PRIOR, base_pair_priors, folding_chunks
from barnacle.reactivity.similarity import relatives_of
from barnacle.reactivity.splits import clusters_of, damped_visits, split, usable_sequences
from barnacle.reactivity.start import Start
from barnacle.reactivity.store import FORMAT_VERSION, Store, fill_store
from barnacle.reactivity.windows import cut_for_training
from barnacle.rna.probing import DEFAULT_REAGENTS, percentile_scale, reagent_name

_CHUNK = 32


def prepare(config: ReactivityConfig, folder: Path, start: Start) -> dict[str, ReactivityData]:
    """The sets train and valid, and with the report's split test."""
    cache, config = _Cache(config.cache or folder), start.applied_to(config)
    sets = measured_sets(config, folder, start.model.card.reagents if start.model else DEFAULT_REAGENTS)
    training = sets["train"]
    if config.natural.samples:
        store = cache.natural(config, training.store.reagents)
        members = np.arange(len(store))
        sets["natural"] = ReactivityData(store, members, config, visits=np.full(len(store), config.natural.visits))
    if not config.encoder.plain:
        sets = {name: replace(data, prior_file=cache.priors(data, start)) for name, data in sets.items()}
    teacher = cache.teacher(sets["train"], start) if start.model else None
    natural = sets.pop("natural", None)
    return sets | {
        "train": replace(sets["train"], teacher_file=teacher, cut_ends=config.data.cut_ends, natural=natural)
    }


def measured_sets(config: ReactivityConfig, folder: Path, known: Sequence[str]) -> dict[str, ReactivityData]:
    """Without their priors. The `known` reagents come first."""
    cache, settings = _Cache(config.cache or folder), config.data
    store = cache.store(config.train, config, known, tuple(map(reagent_name, settings.reagents)) or None)
    sets = {name: (store, sequences) for name, sequences in split(store, config, cache.clusters).items()}
    if config.valid:
        held = cache.store(config.valid, config, store.reagents, store.reagents)
        training, related = sets["train"][1], np.isin(store.hashes, held.hashes)
        if settings.drop_relatives:
            related |= cache.relatives(held, store)
        if dropped := np.count_nonzero(related[training]):
            say(f"{dropped:,} training sequences are left out, as relatives of the validation set's")
        sets = {"train": (store, training[~related[training]]), "valid": (held, usable_sequences(held, settings))}
    for name, (_, sequences) in sets.items():
        require(
            len(sequences),
            f"no usable profiles are left for the {name} set; give more sequences, or other --valid files",
        )
    measured = {name: ReactivityData(source, sequences, config) for name, (source, sequences) in sets.items()}
    training, visits = sets["train"][1], np.ones(len(sets["train"][1]))
    if settings.damp_similar:
        visits = damped_visits(cache.clusters(store, settings)[training], settings.damp_similar)
    on_request = np.isin(store.reagents, list(map(reagent_name, config.on_request)))
    if (
        minor := np.logical_and.reduceat(on_request[store.index["reagent"]], store.firsts)[training]
    ).any() and not minor.all():
        visits[minor] *= config.on_request_visits
    return measured | {"train": replace(measured["train"], visits=visits if visits.min() < 1 else None)}


def consensus_corpus(config: ReactivityConfig, folder: Path) -> Corpus:
    """No listed family's structure is in it, so the contact benchmark stays fair to whatever learns from it."""
    recipe = ["corpus", [digest(path) for path in config.corpus], [digest(path) for path in config.exclude]]
    path = cached_file(config.cache or folder, recipe).path
    if not path.exists():
        write_corpus(path, permitted_alignments(config.corpus, config.exclude, hold_out_benchmark=True))
    corpus = Corpus(path)
    require(
        family_odds(corpus).any(),
        f"{', '.join(map(str, config.corpus))}: no unlisted alignment has base pairs in SS_cons",
    )
    return corpus


def predictions(model: ReactivityModel, data: ReactivityData) -> Iterator[NDArray[np.float32]]:
    """For each sequence of a set, from its stored priors."""
    for members in batched(range(len(data.sequences)), _CHUNK):
        sequences = list(map(data.store.tokens, data.sequences[list(members)]))
        yield from model.predict_with_priors(sequences, list(map(data.priors, members)))


@dataclass(frozen=True)
class _Cache:
    folder: Path

    def store(
        self, paths: Sequence[Path], config: ReactivityConfig, known: Sequence[str], only: Sequence[str] | None
    ) -> Store:
        settings = config.data
        if settings.first_version and (own := self._of_first_version(*map(digest, paths), settings.as_2a3)):
            return Store(own)
        sources = sorted({source for path in paths for source in sequence_files(path, settings.sequences)})
        # A file's name can tell its reagent and its transcript.
        recipe = [[(path.name, digest(path)) for path in (*paths, *sources)], settings.as_2a3, known, only]
        recipe.append(rescaled := tuple(map(reagent_name, settings.rescale)))
        files = (read_profiles(path, settings.as_2a3, only, settings.sequences, known) for path in paths)
        profiles = (each for file in files for each in _rescaled(file, rescaled))
        kind, pieces = (
            ("whole profiles", profiles) if settings.first_version else ("profiles", cut_for_training(profiles))
        )
        return Store(self._made(kind, recipe, lambda file: fill_store(file, pieces, known)).path)

    def natural(self, config: ReactivityConfig, reagents: Sequence[str]) -> Store:
        corpus, path = consensus_corpus(config, self.folder), model_file(config.natural.teacher, MODEL_FILE)

        def write(file: h5py.Group) -> None:
            teacher = ReactivityModel.load(path)
            require(teacher.folding, f"{path}: a teacher needs a folding network, and this model has none")
            fill_store(file, natural_profiles(teacher, corpus, config.natural.samples, reagents), reagents)

        recipe = [corpus.path.name, digest(path), config.natural.samples, reagents]
        return Store(self._made("natural", recipe, write).path)

    def clusters(self, store: Store, settings: DataConfig) -> NDArray:
        if own := self._of_first_version("clusters", store.path.name):
            return Datasets(own, FORMAT_VERSION)["clusters"][:]
        return self._array("clusters", [store.path.name], lambda: clusters_of(store, settings))

    def relatives(self, held: Store, store: Store) -> NDArray:
        recipe = [held.path.name, store.path.name]
        return self._array(
            "relatives", recipe, lambda: relatives_of(held.tokens, held.lengths, store.tokens, store.lengths)
        )

    def priors(self, data: ReactivityData, start: Start) -> Datasets:
        def write(file: h5py.Group) -> None:
            stored, done = growing(file, "priors", PRIOR, (1 + bool(start.backbone),), chunk=512), 0
            sequences = folding_chunks(map(data.store.tokens, data.sequences))
            with progress_bar("folding", len(data.sequences)) as show:
                for chunk in base_pair_priors(sequences, start.guide, torch.get_num_threads()):
                    append(stored, np.concatenate(chunk))
                    show(done := done + len(chunk), "")

        return self._made("priors", _recipe(data, start), write)

    def teacher(self, data: ReactivityData, start: Start) -> Datasets:
        def write(file: h5py.Group) -> None:
            assert start.model
            stored = growing(file, "predictions", np.float32, (len(start.model.card.reagents),), chunk=512)
            for chunk in batched(predictions(start.model, data), _CHUNK):
                append(stored, np.concatenate(chunk, axis=1).T)

        return self._made("teacher", _recipe(data, start), write)

    def _of_first_version(self, *recipe: Any) -> Path | None:
        """The file that version 0.1 made. Today's readers may keep other profiles, which would move the split."""
        path = self.folder / f"{hashlib.sha256(json.dumps([1, recipe]).encode()).hexdigest()[:32]}.h5"
        return path if path.exists() else None

    def _array(self, name: str, recipe: Any, compute: Callable[[], NDArray]) -> NDArray:
        return self._made(name, recipe, lambda file: file.create_dataset(name, data=compute()))[name][:]

    def _made(self, kind: str, recipe: Any, write: Callable[[h5py.Group], None]) -> Datasets:
        path = cached_file(self.folder, [kind, FORMAT_VERSION, recipe]).ensure(FORMAT_VERSION, write)
        return Datasets(path, FORMAT_VERSION)


def _rescaled(profiles: Iterable[Profile], reagents: Sequence[str]) -> Iterator[Profile]:
    """One file's. Those of these reagents wait for its end, which settles their scale."""
    waiting = defaultdict(list)
    for profile in profiles:
        if profile.reagent in reagents:
            waiting[profile.reagent].append(profile)
        else:
            yield profile
    for reagent, own in waiting.items():
        scale = percentile_scale(np.concatenate([each.values for each in [each for each in own if each.passes] or own]))
        require(
            scale > 0, f"the {reagent} profiles of {own[0].run} cannot be rescaled: nine values in ten are not above 0"
        )
        yield from (each._replace(values=each.values / np.float32(scale)) for each in own)


def _recipe(data: ReactivityData, start: Start) -> list[str | None]:
    return [
        hashlib.sha256(data.store.hashes[data.sequences].tobytes()).hexdigest(),
        digest(start.file) if start.file else None,
    ]
