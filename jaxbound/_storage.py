"""The one file format for saved results: versioned MessagePack that holds no code."""

import os
import tempfile
from pathlib import Path
from typing import Any

from flax import serialization

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


def require_writable(path: PathLike, *, overwrite: bool) -> None:
    """Raise unless `write` may put a file there."""
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: give a file's name.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists: choose another name, or pass overwrite=True.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written: make the folder {path.parent} first.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"{path} cannot be written: its folder is read-only.")


def write(path: PathLike, data: bytes, *, overwrite: bool) -> None:
    """Write a file, all or nothing."""
    require_writable(path, overwrite=overwrite)
    with tempfile.TemporaryDirectory(dir=Path(path).parent) as folder:
        draft = Path(folder, Path(path).name)
        draft.write_bytes(data)
        draft.replace(path)


def save(path: PathLike, kind: str, content: dict[str, Any], *, overwrite: bool) -> None:
    """Write nested dicts and lists of arrays, numbers, strings and None."""
    stored = {"jaxbound": FORMAT_VERSION, "kind": kind, "content": content}
    write(path, serialization.msgpack_serialize(stored), overwrite=overwrite)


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
