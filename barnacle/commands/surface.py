from functools import partial
from pathlib import Path
from typing import Literal

from barnacle.commands.options import ANY_HARDWARE, HardwareOptions


def main(
    alignment: Path,
    /,
    model: Path,
    out: Path,
    head: Literal["xgboost", "regression"] = "xgboost",
    query: str | None = None,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Predict each nucleotide's accessible surface area, in Å².

    Args:
        alignment: An alignment in any format that predict reads.
        model: A run of launch.surface, or its surface.safetensors.
        out: The table, with the columns position, base and area.
        head: What reads the latent vectors.
        query: A row's name, or a FASTA file with the query's sequence. By default the first row.
    """
    from barnacle.io.alignments import read_alignment
    from barnacle.io.outputs import check_outputs, write_output
    from barnacle.model.storage import model_file
    from barnacle.surface.model import SURFACE_FILE, SurfaceModel

    check_outputs([out], [alignment, query, model_file(model, SURFACE_FILE)])
    read = read_alignment(alignment, query)
    areas = hardware.runner(partial(SurfaceModel.load, model)).run(lambda loaded: loaded.areas(read))[head]
    rows = (f"{n}\t{base}\t{area:.1f}\n" for n, (base, area) in enumerate(zip(read.query, areas, strict=True), 1))
    write_output(out, ("position\tbase\tarea\n" + "".join(rows)).encode())
    print(f"{out}: {read.length} nt")
