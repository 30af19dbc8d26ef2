"""A trained reactivity model and its file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import tee
from pathlib import Path
from typing import Self, overload

import numpy as np
import torch
from numpy.typing import NDArray

from barnacle.errors import require
from barnacle.folding.network import FoldingNetwork
from barnacle.folding.storage import assemble_folding
from barnacle.hardware.pools import map_in_threads
from barnacle.hardware.threads import on_idle_cores
from barnacle.io.limits import MAX_COLUMNS, MAX_LENGTH
from barnacle.io.sequence_objects import SequenceLike, parse_sequence_objects
from barnacle.io.sequences import checked_sequence
from barnacle.io.tensors import read_tensors, under_prefix, with_prefix, write_model
from barnacle.model.precision import exact_fp32
from barnacle.model.storage import BackboneCard, TrainedBackbone, model_file
from barnacle.reactivity.config import MODEL_FILE, EncoderConfig
from barnacle.reactivity.encoder import Encoder
from barnacle.reactivity.ensemble import Ensemble
from barnacle.reactivity.inputs import Molecule, Molecules, reagent_rows
from barnacle.reactivity.priors import base_pair_priors, folding_chunks, network_priors
from barnacle.reactivity.windows import predict_in_windows
from barnacle.rna.alphabet import Tokens
from barnacle.rna.probing import DEFAULT_REAGENTS, reagent_name
from barnacle.rna.sketch import Sketch
from barnacle.training.batches import fill_packs
from barnacle_kernels import Backend, Capacity

_PACK = Capacity(tokens=2**13, pairs=2**20, families=32, depth=2)  # a longer sequence goes alone

Reactivities = dict[str, NDArray[np.float32]]


@dataclass(frozen=True)
class ReactivityCard:
    """What must be known of a model beside its weights. The defaults are what a file without the entry means."""

    encoder: EncoderConfig
    backbone: BackboneCard | None
    reagents: tuple[str, ...] = DEFAULT_REAGENTS  # of its outputs
    untrained: tuple[str, ...] = ()  # those of which it saw no profile
    longest_whole: int = MAX_LENGTH  # a longer sequence is predicted in windows
    sketch: Sketch | None = None  # of its training sequences
    earlier_sketches: tuple[Sketch, ...] = ()  # of those of the models that it was fine-tuned from
    folding_network: bool = False  # whether the priors are its, and not ViennaRNA's
    on_request: tuple[str, ...] = ()  # reagents that are predicted only when they are named

    def new_ensemble(self) -> Ensemble:
        return Ensemble.of(self.encoder, len(self.reagents), priors=1 + bool(self.backbone))


@dataclass(frozen=True)
class ReactivityModel:
    card: ReactivityCard
    encoder: Ensemble
    backbone: TrainedBackbone | None
    folding: FoldingNetwork | None = None
    outputs: tuple[str, ...] = ()

    @classmethod
    def load(
        cls, path: Path | str | None = None, device: torch.device | str = "cpu", backend: Backend = "auto"
    ) -> Self:
        """From a model's file or the run folder that holds it; by default the shipped model."""
        card, tensors = read_tensors(model_file(path, MODEL_FILE), "reactivity model", ReactivityCard)
        with torch.random.fork_rng(devices=[]):
            encoder = card.new_ensemble()
        encoder.load_state_dict(under_prefix("encoder", tensors))
        encoder.to(device).eval()
        for member in encoder.members:
            assert isinstance(member, Encoder)
            member.backend = backend
        if card.backbone is None:
            folding = assemble_folding(under_prefix("folding", tensors), device) if card.folding_network else None
            return cls(card, encoder, None, folding)
        backbone = TrainedBackbone.assemble(card.backbone, under_prefix("backbone", tensors))
        return cls(card, encoder, backbone.on(device, backend))

    def save(self, path: Path) -> None:
        tensors = with_prefix("encoder", self.encoder.state_dict())
        tensors |= with_prefix("backbone", self.backbone.network.state_dict()) if self.backbone else {}
        tensors |= with_prefix("folding", self.folding.state_dict()) if self.folding else {}
        write_model(path, "reactivity model", self.card, tensors)

    def with_reagents(self, names: Iterable[str] = ()) -> Self:
        """A model with only these outputs; by default all but those that it gives on request."""
        known = self.card.reagents
        chosen = tuple(dict.fromkeys(map(reagent_name, names))) or tuple(
            n for n in known if n not in self.card.on_request
        )
        for name in chosen:
            require(name in known, f"the model has no output for {name}, only for {', '.join(known)}")
        return replace(self, outputs=chosen)

    @property
    def reagents(self) -> tuple[str, ...]:
        """Of the rows that `predict` gives."""
        return self.outputs or self.card.reagents

    def predict(self, sequences: Iterable[Tokens], cores: int | None = None) -> Iterator[NDArray[np.float32]]:
        """[reagents, length] from 0 to 1 for each sequence, as they come."""
        rows = list(map(self.card.reagents.index, self.reagents))
        whole = partial(self._predict_whole, cores=cores)
        return (each[rows] for each in predict_in_windows(whole, sequences, self.card.longest_whole))

    def _predict_whole(self, sequences: Iterable[Tokens], cores: int | None) -> Iterator[NDArray[np.float32]]:
        if self.folding or self.card.encoder.plain:
            threads = (cores or torch.get_num_threads()) if next(self.encoder.parameters()).is_cpu else 1
            with exact_fp32():  # or the threads would restore each other's setting
                for _, predicted in map_in_threads(self._predict_chunk, folding_chunks(sequences), threads):
                    yield from predicted
            return
        to_predict, to_fold = tee(folding_chunks(sequences))
        network = self.backbone.network if self.backbone else None
        for chunk, priors in zip(to_predict, base_pair_priors(to_fold, network, cores or 1), strict=True):
            yield from self.predict_with_priors(chunk, priors)

    @on_idle_cores()
    def _predict_chunk(self, sequences: list[Tokens]) -> list[NDArray[np.float32]]:
        priors = network_priors(self.folding, sequences) if self.folding else [None] * len(sequences)
        return self.predict_with_priors(sequences, priors)

    @torch.inference_mode()
    @exact_fp32()
    @on_idle_cores()
    def predict_with_priors(
        self, sequences: Sequence[Tokens], priors: Sequence[NDArray | None]
    ) -> list[NDArray[np.float32]]:
        """An untrained reagent's row is NaN."""
        card, device = self.card, next(self.encoder.parameters()).device
        results = [np.empty((len(card.reagents), len(tokens)), np.float32) for tokens in sequences]
        for reagents in reagent_rows(card.encoder, len(card.reagents)):
            room = replace(_PACK, depth=len(reagents))
            for pack in fill_packs([(len(reagents), len(tokens)) for tokens in sequences], room):
                inputs = Molecules.of([Molecule(sequences[n], priors[n], reagents) for n in pack]).to(device)
                outputs = inputs.packing.split_tokens(self.encoder(inputs).clamp(0, 1).mean(0).cpu())
                for n, rows in zip(pack, outputs, strict=True):
                    for reagent, row in zip(reagents, rows.numpy(), strict=True):
                        owned = slice(None) if card.encoder.reagents == "outputs" else reagent
                        results[n][owned] = row.T[owned]
        for result in results if card.untrained else ():
            result[np.isin(card.reagents, card.untrained)] = np.nan
        return results


Source = ReactivityModel | Path | str | None


@overload
def predict_reactivity(  # type: ignore[overload-overlap]
    sequence: SequenceLike, model: Source = None, cores: int | None = None, reagents: Iterable[str] = ()
) -> Reactivities: ...


@overload
def predict_reactivity(
    sequence: Iterable[SequenceLike], model: Source = None, cores: int | None = None, reagents: Iterable[str] = ()
) -> list[Reactivities]: ...


def predict_reactivity(
    sequence: SequenceLike | Iterable[SequenceLike],
    model: Source = None,
    cores: int | None = None,
    reagents: Iterable[str] = (),
) -> Reactivities | list[Reactivities]:
    """Each position's reactivity, from 0 to 1, under the keys 2A3 and DMS; for several sequences, a list of those.

    A sequence is a str, or Biopython's `Seq` or `SeqRecord`; any other type raises `InputError`.
    `reagents` chooses other keys, such as the shipped model's 1M7. `cores` is by default torch's number of threads.
    A model that folds with ViennaRNA takes one unless it is given more, for which it starts processes; a script
    then needs `if __name__ == "__main__":`.
    """
    record, is_single = parse_sequence_objects(sequence), isinstance(sequence, SequenceLike)
    names = ["the sequence"] if is_single else record.names
    sequences = [checked_sequence(row, name, MAX_COLUMNS) for row, name in zip(record.rows, names, strict=True)]
    loaded = model if isinstance(model, ReactivityModel) else ReactivityModel.load(model)
    loaded = loaded.with_reagents([reagents] if isinstance(reagents, str) else reagents)
    results = [dict(zip(loaded.reagents, each, strict=True)) for each in loaded.predict(sequences, cores)]
    return results[0] if is_single else results
