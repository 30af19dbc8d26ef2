"""The container of every model and checkpoint: safetensors, with a typed JSON header and a checksum."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from barnacle.errors import InputError, require
from barnacle.io.files import write_whole
from barnacle.io.outputs import create_output

FORMAT_VERSION = 1


def write_tensors(path: Path, kind: str, header: Any, tensors: dict[str, Tensor]) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = msgspec.json.encode(header).decode()
    # One entry, since safetensors orders several at random and equal models should be equal files.
    envelope = {"kind": kind, "format": FORMAT_VERSION, "crc32": _checksum(text, dense), "header": text}
    write_whole(path, save(dense, {"barnacle": json.dumps(envelope)}))


def write_model(path: Path, kind: str, header: Any, tensors: dict[str, Tensor]) -> None:
    """`write_tensors` for a `path` that a user may choose: it replaces only an intact model of the same `kind`."""

    def is_unmodified(existing_path: Path) -> bool:
        try:
            read_tensors(existing_path, kind, object)
        except InputError:
            return False
        return True

    with create_output(path, is_unmodified) as temporary_path:
        write_tensors(temporary_path, kind, header, tensors)


def read_tensors[Header](path: Path, kind: str, header_type: type[Header]) -> tuple[Header, dict[str, Tensor]]:
    require(path.is_file(), f"{path}: no {kind} there")
    try:
        with safe_open(path, "pt") as file:
            envelope = json.loads((file.metadata() or {})["barnacle"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        require(envelope["kind"] == kind, f"{path}: it holds a {envelope['kind']}, not a {kind}")
        require(
            envelope["format"] <= FORMAT_VERSION,
            f"{path}: format {envelope['format']} comes from a later BARNACLE; upgrade to open it",
        )
        require(
            envelope["crc32"] == _checksum(envelope["header"], tensors),
            f"{path}: the {kind} is damaged (its checksum does not match)",
        )
        return msgspec.json.decode(envelope["header"], type=header_type), tensors
    except (SafetensorError, KeyError, json.JSONDecodeError, msgspec.DecodeError) as error:
        raise InputError(f"{path}: damaged, or not a BARNACLE {kind} ({error})") from error


def kind_of(path: Path) -> str | None:
    """None for a file that `read_tensors` would refuse."""
    with suppress(SafetensorError, KeyError, ValueError), safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {})["barnacle"])["kind"]
    return None


def with_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name[len(prefix) + 1 :]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")}


def _checksum(header: str, tensors: dict[str, Tensor]) -> int:
    checksum = zlib.crc32(header.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum
