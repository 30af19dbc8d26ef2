from pathlib import Path
from typing import Literal

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions

_FORMAT_VERSION = 1


def main(
    alignment: Path,
    /,
    out: Path,
    model: Path | None = None,
    query: str | None = None,
    depth: int = 50,
    maps: Literal["probabilities", "logits"] = "probabilities",
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Export float32 `latent` [rows, length, width] and `row_attention` [blocks * heads, length, length] as HDF5.

    Args:
        alignment: An alignment in any format that predict reads.
        out: The HDF5 file. Its dataset `rows` gives the 0-based rows that were read, with the query as row 0.
        model: A backbone or a contact model, the run that holds it, or inpainting. By default the shipped model.
        query: A row's name, or a FASTA file with the query's sequence. By default the first row.
        depth: Read at most this many rows, chosen for diversity and kept in the file's order.
        maps: Take the maps after or before the softmax.
    """
    from barnacle.contacts.embedding import Latents
    from barnacle.contacts.requests import only_request
    from barnacle.io.hdf5 import creating
    from barnacle.io.outputs import check_outputs, create_output
    from barnacle.model.storage import TrainedBackbone, backbone_file
    from barnacle.rna.kinship import related_rows

    check_outputs([out], [alignment, query, backbone_file(model)])
    read = only_request(alignment, query).alignment
    runner = hardware.runner(lambda device, backend: TrainedBackbone.load(model).on(device, backend))
    latents = runner.run(lambda backbone: Latents.of(read, backbone, depth, maps))
    with create_output(out) as temporary_path, creating(temporary_path, _FORMAT_VERSION) as file:
        file.attrs.update(query=read.query, maps=maps)
        for name, values in latents._asdict().items():
            file[name] = values
    unrelated = read.depth - related_rows(read.tokens).sum()
    note = f"; {unrelated:,} rows set aside as unrelated" if unrelated else ""
    print(f"{out}: {len(latents.rows)} of {read.depth} rows, {read.length} nt, {len(latents.row_attention)} maps{note}")
