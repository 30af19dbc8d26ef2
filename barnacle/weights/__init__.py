"""The shipped models. Each has the name that a run gives its model's file."""

from pathlib import Path

FOLDER = Path(__file__).parent
CONTACTS_FILE = "contacts.safetensors"
SHIPPED_CONTACTS = FOLDER / CONTACTS_FILE
DEFAULT_BACKBONE = SHIPPED_CONTACTS  # for what needs a backbone and is given none
FOLDING_FILE = "folding.safetensors"
SHIPPED_FOLDING = FOLDER / FOLDING_FILE
GUIDE_BACKBONE = FOLDER / "guide.safetensors"  # the default of reactivity's --guide backbone
# From sweeps/reproduction.toml: the pre-trained backbone, and the fine-tuned one with its trees.
NAMED_MODELS = {name: FOLDER / f"{name}.safetensors" for name in ("inpainting", "reproduction")}


def resolve_model_name(path: Path) -> Path:
    """Return the shipped file if `path` is a name in NAMED_MODELS and nothing has that path, and otherwise `path`."""
    return path if path.exists() else NAMED_MODELS.get(str(path), path)
