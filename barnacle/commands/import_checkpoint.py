from pathlib import Path

from barnacle.errors import require


def main(checkpoint: Path, /, out: Path) -> None:
    """Convert a Lightning checkpoint of the BARNACLE paper's authors, without running any code that it names.

    Args:
        checkpoint: Their .ckpt file.
        out: A new run folder, to give to --backbone or --model.
    """
    from barnacle.model.lightning import import_backbone
    from barnacle.model.storage import BACKBONE_FILE

    require(not any(out.glob("*.safetensors")), f"{out}: it holds a model already; choose another --out")
    backbone = import_backbone(checkpoint)
    backbone.save(out / BACKBONE_FILE)
    config = backbone.card.config
    print(f"{out / BACKBONE_FILE}: {config.blocks} blocks, {config.heads} heads of {config.head_dim}")
