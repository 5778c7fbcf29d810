"""The one file format for saved results: versioned MessagePack that holds no code."""

import os
import tempfile
from pathlib import Path
from typing import Any

from flax import serialization

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


def save(path: PathLike, kind: str, content: dict[str, Any], *, overwrite: bool) -> None:
    """Write nested dicts and lists of arrays, numbers, strings and None, all or nothing."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True.")
    packed = serialization.msgpack_serialize(
        {"jaxbound": FORMAT_VERSION, "kind": kind, "content": content}
    )
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(packed)
        draft.replace(path)


def load(path: PathLike, kind: str) -> dict[str, Any]:
    """The content that `save` wrote, with NumPy arrays."""
    packed = Path(path).read_bytes()
    try:
        stored = serialization.msgpack_restore(packed)
        version, found, content = stored["jaxbound"], stored["kind"], stored["content"]
    except (ValueError, TypeError, KeyError, IndexError):
        raise ValueError(f"{path} is not a saved {kind}, or is cut short.") from None
    if version != FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}: upgrade jaxbound to read it.")
    if found != kind:
        raise ValueError(f"{path} holds a {found}, not a {kind}.")
    return content
