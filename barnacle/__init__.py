"""RNA contacts, structure and chemical reactivity, from sequences or alignments."""

import pkgutil
from typing import TYPE_CHECKING, Any

from barnacle.errors import InputError
from barnacle.hardware.threads import shorten_waits

if TYPE_CHECKING:
    from barnacle.contacts.embedding import embed
    from barnacle.contacts.model import ContactModel
    from barnacle.contacts.prediction import ContactMap, predict_contacts
    from barnacle.reactivity.model import ReactivityModel, predict_reactivity

__version__ = "0.3.0.dev0"

__all__ = [
    "ContactMap",
    "ContactModel",
    "InputError",
    "ReactivityModel",
    "embed",
    "predict_contacts",
    "predict_reactivity",
]

_HOMES = {
    "ContactMap": "contacts.prediction",
    "embed": "contacts.embedding",
    "ContactModel": "contacts.model",
    "predict_contacts": "contacts.prediction",
    "ReactivityModel": "reactivity.model",
    "predict_reactivity": "reactivity.model",
}

shorten_waits()  # before torch or numpy can load


def __getattr__(name: str) -> Any:
    """Import late, so that --help and submitting a job do not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
