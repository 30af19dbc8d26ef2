"""An RNA's latent vectors and row attention maps."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from barnacle.contacts.requests import AlignmentLike, check_text_or_path, only_request
from barnacle.errors import require
from barnacle.model import inference
from barnacle.model.storage import TrainedBackbone
from barnacle.rna.alignment import Alignment
from barnacle.rna.kinship import related_rows
from barnacle.rna.rows import diverse_rows

if TYPE_CHECKING:
    from barnacle.contacts.model import ContactModel

Maps = Literal["probabilities", "logits"]


class Latents(NamedTuple):
    """Without the start token."""

    latent: NDArray[np.float32]  # [rows, length, width]
    row_attention: NDArray[np.float32]  # [blocks * heads, length, length]
    rows: NDArray[np.intp]  # that were read, 0-based, with the query as row 0

    @classmethod
    def of(cls, alignment: Alignment, backbone: TrainedBackbone, depth: int, maps: Maps) -> Self:
        require(depth >= 1, "the depth must be at least 1")
        require(maps in ("probabilities", "logits"), f"maps are probabilities or logits, not {maps!r}")
        related = np.flatnonzero(related_rows(alignment.tokens))
        rows = related[np.sort(diverse_rows(alignment.tokens[related], min(depth, len(related))))]
        embedding = inference.embed(backbone.network, [alignment.tokens[rows]], softmax=maps == "probabilities")
        return cls(embedding.latent.cpu().numpy(), embedding.maps.cpu().numpy(), rows)


def embed(
    alignment: AlignmentLike,
    model: "ContactModel | Path | str | None" = None,
    query: Path | str | None = None,
    depth: int = 50,
    maps: Maps = "probabilities",
) -> Latents:
    """What `barnacle embed` writes, for any `alignment` that `predict_contacts` takes.

    At most `depth` of the query's relatives are read, chosen for diversity. `maps` are taken after or before the
    softmax.
    """
    from barnacle.contacts.model import ContactModel  # late, so that the command does not load XGBoost

    read = only_request(alignment, query).alignment
    if isinstance(model, ContactModel):
        return Latents.of(read, model.extractor.backbone, depth, maps)
    check_text_or_path("model", model)
    return Latents.of(read, TrainedBackbone.load(Path(model) if model else None), depth, maps)
