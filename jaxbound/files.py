"""Reading arrays from .npy, .npz and IDX files, gzipped or not. Nothing is ever unpickled.

A file's format is told from its content. A bad file raises ValueError with one line that names it.
"""

import contextlib
import dataclasses
import gzip
import io
import itertools
import json
import math
import os
import shlex
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_BYTES_AT_ONCE = 2**18  # A piece stays in the cache from its checksum to its copy.


@dataclasses.dataclass(frozen=True)
class Header:
    """What a file says of its array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    @property
    def images(self) -> bool:
        """Whether it holds 8-bit images: uint8 with more than one axis, unlike labels."""
        return self.dtype == np.uint8 and len(self.shape) > 1

    @property
    def step(self) -> float | None:
        """The grid on which `read`'s values lie: 1/255 for images, 1 for other integers."""
        if self.dtype.kind == "f":
            return None
        return 1 / 255 if self.images else 1.0


def header(path: str | os.PathLike[str], *, key: str | None = None) -> Header:
    """The shape, stored dtype and step of a file's array, without loading it."""
    with _opened(Path(path), key) as (_, found):
        return found


def read(path: str | os.PathLike[str], *, key: str | None = None, rows: Any = None) -> np.ndarray:
    """A file's array. 8-bit images come as float32 in [0,1], and nothing else is rescaled.

    Args:
        key: which array, for an .npz that holds several.
        rows: a slice of the first axis. Only that span is held in memory.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.save(f"{folder}/images.npy", np.uint8([[0, 255], [255, 255], [255, 0]]))
    ...     read(f"{folder}/images.npy", rows=slice(2, None))
    array([[1., 0.]], dtype=float32)
    """
    if not isinstance(rows, slice | None):
        raise ValueError(f"rows must be a slice, such as slice(0, 1000), not {rows!r}.")
    with _opened(Path(path), key) as (stream, found):
        wanted = range(found.shape[0])[rows or slice(None)]
        first, last = sorted((wanted[0], wanted[-1])) if wanted else (0, -1)
        array = _read_span(stream, found, first, last + 1 - first)[:: wanted.step]
    if found.images:
        return np.divide(array, np.float32(255), order="C")
    if found.dtype.kind == "f":
        return np.ascontiguousarray(array, np.float32 if array.itemsize <= 4 else np.float64)
    dtype = np.dtype(np.int32) if found.dtype == np.uint8 else found.dtype.newbyteorder("=")
    return np.ascontiguousarray(array, dtype)


class _BadFileError(Exception):
    """What is wrong with a file, as the rest of a sentence that starts with its name."""


@contextlib.contextmanager
def _opened(path: Path, key: str | None) -> Iterator[tuple[Any, Header]]:
    """A stream at the array's first byte, and its header."""
    try:
        with contextlib.ExitStack() as stack:
            yield _find_array(path, key, stack)
    except _BadFileError as error:
        raise ValueError(f"{path} {error}") from None
    except (EOFError, struct.error, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile):
        raise ValueError(f"{path} is cut short or damaged: copy or save it again.") from None


def _find_array(path: Path, key: str | None, stack: contextlib.ExitStack) -> tuple[Any, Header]:
    size: int | None = path.stat().st_size
    if not path.is_file():
        raise _BadFileError("is a folder, pipe or device: give an .npy, .npz or IDX file.")
    stream: Any = stack.enter_context(path.open("rb"))
    if _peek(stream, 2) == b"\x1f\x8b":
        stream, size = stack.enter_context(gzip.GzipFile(fileobj=stream)), None
    if _peek(stream, 4) in (b"PK\x03\x04", b"PK\x05\x06"):
        archive = stack.enter_context(zipfile.ZipFile(stream))
        member = _choose(archive, key)
        try:
            stream, size = stack.enter_context(archive.open(member)), member.file_size
        except RuntimeError:
            raise _BadFileError("is encrypted or oddly compressed: unzip it first.") from None
    elif key is not None:
        raise _BadFileError(f"is not an .npz archive, so it has no key {key!r}: leave that out.")

    found = _parse_header(stream, path)
    if found.dtype.hasobject:
        raise _BadFileError("holds pickled objects, which are never loaded: save plain numbers.")
    if found.dtype.kind not in "biuf":
        raise _BadFileError(f"holds {found.dtype}, not real numbers: save it as floats.")
    if not found.shape or min(found.shape) < 1:
        raise _BadFileError(f"holds no rows of data: its array has shape {found.shape}.")
    if size is not None:
        _require_length(found, size - stream.tell())
    return stream, found


def _peek(stream: Any, count: int) -> bytes:
    start = stream.read(count)
    stream.seek(0)
    return start


def _choose(archive: zipfile.ZipFile, key: str | None) -> zipfile.ZipInfo:
    members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
    if not members:
        raise _BadFileError("is an archive with no NumPy array in it: save one with numpy.save.")
    if key is None and len(members) == 1:
        (key,) = members
    if key not in members:
        problem = "holds several arrays" if key is None else f"has no array {key!r}"
        raise _BadFileError(f"{problem}: give the key of one of {', '.join(map(repr, members))}.")
    return members[key]


def _parse_header(stream: Any, path: Path) -> Header:
    start = _peek(stream, 4)
    if not start:
        raise _BadFileError("is empty: copy or save it again.")
    if npy.MAGIC_PREFIX.startswith(start):
        try:
            old = npy.read_magic(stream) == (1, 0)
            parse = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran_order, dtype = parse(stream)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
            raise _BadFileError("has a header that is cut short or damaged.") from None
        return Header(shape, dtype, fortran_order)
    if len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES:
        shape = struct.unpack(f">4x{start[3]}I", stream.read(4 + 4 * start[3]))
        return Header(shape, np.dtype(_IDX_TYPES[start[2]]))
    if start[0] == 0x80:
        raise _BadFileError("is a pickle, which is never loaded: save it with numpy.save.")
    if command := _converter(path, stream.read(2**20)):
        raise _BadFileError(f"is a text table. Convert it with: {command}")
    raise _BadFileError("is not an .npy, .npz or IDX file of numbers: save one with numpy.save.")


def _converter(path: Path, start: bytes) -> str | None:
    """The shell command that makes an .npy of a text table, if the file starts like one."""
    lines = start.decode("utf-8-sig", "replace").splitlines()[:20]
    for (skipped, line), delimiter in itertools.product(enumerate(lines), (None, ",", ";")):
        try:
            cells = [float(cell.strip('" ')) for cell in line.split(delimiter)]
        except ValueError:
            continue
        # By default pandas names columns 0, 1, 2, ..., and adds an unnamed one of row numbers.
        named = not skipped and len(cells) > 1 and cells == list(range(len(cells)))
        if not cells or named:
            continue
        numbered = skipped and lines[skipped - 1].startswith((",", ";", '""'))
        names = (f"{path.with_suffix('')}{number or ''}.npy" for number in itertools.count())
        target = next(name for name in names if not os.path.exists(name))
        options = f', delimiter="{delimiter}"' if delimiter else ""
        options += f", skiprows={skipped}" if skipped else ""
        options += f", usecols=range(1, {len(cells)})" if numbered else ""
        options += ", quotechar=chr(34)" if '"' in line else ""
        options += ', encoding="utf-8-sig"' if start.startswith(b"\xef\xbb\xbf") else ""
        source, target = (json.dumps(str(name), ensure_ascii=False) for name in (path, target))
        code = f"import numpy as np; np.save({target}, np.loadtxt({source}{options}))"
        return f"python -c {shlex.quote(code)}"
    return None


def _require_length(found: Header, held: int) -> None:
    claimed = math.prod(found.shape) * found.dtype.itemsize
    if held != claimed:
        state = "is cut short" if held < claimed else "has more than one array, or is damaged"
        raise _BadFileError(
            f"{state}: its header claims {claimed:,} bytes of data (shape {found.shape}), but it "
            f"holds {held:,}. Copy or save it again."
        )


def _read_span(stream: Any, found: Header, first: int, count: int) -> np.ndarray:
    """Rows `first` to `first + count`. Memory grows with what is read, not with what is claimed."""
    total, *rest = found.shape
    origin, row = stream.tell(), math.prod(rest) * found.dtype.itemsize
    # In Fortran order each column is a run of its own.
    runs = math.prod(rest) if found.fortran_order and count < total else 1
    order: Any = "F" if found.fortran_order else "C"
    if runs == 1 and isinstance(stream, io.BufferedReader):  # Its length has been checked.
        flat = np.fromfile(stream, found.dtype, count * math.prod(rest), offset=first * row)
        return flat.reshape((count, *rest), order=order)
    data = bytearray()
    for run in range(runs):
        stream.seek(origin + (run * total + first) * (row // runs))
        goal = (run + 1) * count * (row // runs)
        while len(data) < goal:
            if not (piece := stream.read(min(goal - len(data), _BYTES_AT_ONCE))):
                _require_length(found, stream.tell() - origin)
                raise EOFError
            data += piece
    if first + count == total:  # Reading to the end also verifies a compressed file's checksum.
        stream.read(1)
        _require_length(found, stream.seek(0, os.SEEK_END) - origin)
    return np.frombuffer(data, found.dtype).reshape((count, *rest), order=order)
