import gzip
import io
import pickle
import shlex
import struct
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from jaxbound import files

DATA = np.random.default_rng(0).normal(0, 30, (7, 3, 2))


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def idx(array, code):
    return struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def npy_claiming(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header) + bytes(64)


FORMATS = {
    "npy": saved(np.save, DATA),
    "npy, version 3": saved(np.lib.format.write_array, DATA, version=(3, 0)),
    "Fortran order": saved(np.save, np.asfortranarray(DATA)),
    "big-endian": saved(np.save, DATA.astype(">f8")),
    "npz": saved(np.savez, DATA),
    "compressed npz": saved(np.savez_compressed, x=np.asfortranarray(DATA)),
    "idx": idx(DATA.astype(">f8"), 0x0E),
}


@pytest.fixture(params=[bytes, gzip.compress], ids=["plain", "gzipped"])
def write(request, tmp_path):
    def write(content):
        path = tmp_path / "misleading.csv"
        path.write_bytes(request.param(content))
        return path

    return write


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_and_any_rows(name, write):
    path = write(FORMATS[name])
    assert files.header(path).shape == DATA.shape
    assert files.header(path).step is None
    for rows in (None, np.s_[2:5], np.s_[-2:], np.s_[1:99:4], np.s_[5::-2], np.s_[3:3]):
        array = files.read(str(path), rows=rows)
        np.testing.assert_array_equal(array, DATA[rows or ...], strict=True)
        assert array.flags.writeable


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_anywhere_is_refused(name, write):
    path = write(FORMATS[name])
    content = path.read_bytes()
    for length in [*range(12), *range(12, len(content), 17), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"^\S*misleading.csv [^\n]*$"):
            files.read(path)


def test_only_images_are_rescaled(write):
    pixels = np.arange(256, dtype=np.uint8)
    for content in (idx(pixels.reshape(4, 8, 8), 0x08), saved(np.save, pixels.reshape(4, 64))):
        images = files.read(write(content))
        np.testing.assert_array_equal(images.ravel(), np.float32(pixels / 255), strict=True)
        assert files.header(write(content)).step == 1 / 255
    for content in (idx(pixels, 0x08), idx(pixels.astype(">i2").reshape(2, -1), 0x0B)):
        assert files.read(write(content)).ravel().tolist() == pixels.tolist()
        assert files.header(write(content)).step == 1


def test_several_arrays_need_a_key(write):
    path = write(saved(np.savez, x=DATA, y=np.arange(3), notes=np.array([None])))
    assert files.read(path, key="y").tolist() == [0, 1, 2]
    for key in (None, "z"):
        with pytest.raises(ValueError, match="key of one of 'x', 'y', 'notes'"):
            files.read(path, key=key)
    with pytest.raises(ValueError, match="has no key"):
        files.read(write(FORMATS["npy"]), key="x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"no numbers\nhere\n", "is not an .npy"),
        (b"\x89PNG\r\n\x1a\n\0\0", "is not an .npy"),
        (saved(np.save, np.array(["a", "b"])), "not real numbers"),
        (saved(np.save, DATA * 1j), "not real numbers"),
        (saved(np.save, np.zeros(3, "f4,i4")), "not real numbers"),
        (saved(np.save, 3.0), "no rows"),
        (saved(np.save, np.zeros((0, 3))), "no rows"),
        (saved(np.savez), "no NumPy array"),
        (npy_claiming((-1, 8)), "no rows"),
        (npy_claiming((10**9, 10**9)), "claims 8,000,000,000,000,000,000 bytes .* holds 64"),
        (struct.pack(">4B3I", 0, 0, 8, 3, *[2**32 - 1] * 3) + bytes(9), "cut short"),
        (FORMATS["npy"].replace(b"'shape'", b"(((((((", 1), "header that is"),
        (FORMATS["npy"] * 2, "more than one array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(content, message, write):
    with pytest.raises(ValueError, match=message):
        files.read(write(content))


def test_a_changed_byte_fails_the_checksum(tmp_path):
    for content in (gzip.compress(FORMATS["npy"], 0), FORMATS["npz"]):
        (tmp_path / "x").write_bytes(content.replace(DATA[3].tobytes(), bytes(48)))
        with pytest.raises(ValueError, match="damaged"):
            files.read(tmp_path / "x")


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(FileNotFoundError):
        files.read(tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="is a folder"):
        files.read(tmp_path)


def test_nothing_is_unpickled(write, tmp_path):
    marker = tmp_path / "unpickled"

    class Marks:
        def __reduce__(self):
            return marker.touch, ()

    objects = np.array([Marks()])
    for content in (saved(np.save, objects), saved(np.savez, objects), pickle.dumps(objects)):
        with pytest.raises(ValueError, match="never loaded"):
            files.read(write(content))
    assert not marker.exists()


@pytest.mark.parametrize(
    "text",
    [
        "1 2.5\n3\t4\n",
        "a,b\n1, 2.5\n3,4\n",
        "a,b\n\n1,2.5\n3,4\n",
        '\ufeff"1";"2.5"\r\n"3";"4"\r\n',
        ",0,1\n0,1,2.5\n1,3,4\n",  # From pandas, with and without its index, and from R.
        "0,1\n1,2.5\n3,4\n",
        '"","a","b"\n"1",1,2.5\n"2",3,4\n',
    ],
)
def test_a_text_table_gets_a_command_that_works_and_overwrites_nothing(text, tmp_path):
    path = tmp_path / "Ada's table.csv"
    path.write_text(text, encoding="utf-8")
    path.with_suffix(".npy").write_text("kept")
    with pytest.raises(ValueError, match="text table") as refusal:
        files.read(path)
    _, *arguments = shlex.split(str(refusal.value).partition("with: ")[2])
    subprocess.run([sys.executable, *arguments], check=True)
    assert files.read(tmp_path / "Ada's table1.npy").tolist() == [[1, 2.5], [3, 4]]
    assert path.with_suffix(".npy").read_text() == "kept"


@pytest.mark.parametrize("order", "CF")
def test_a_few_rows_take_little_memory(order, write):
    path = write(saved(np.save, np.zeros((100_000, 10), order=order)))
    tracemalloc.start()
    files.read(path, rows=slice(50_000, 51_000))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**6  # An eighth of the array.


def test_mnist(mnist_folder):
    images = files.read(mnist_folder / "t10k-images-idx3-ubyte.gz")
    assert images.shape == (10_000, 28, 28)
    assert images.mean() == pytest.approx(0.1325, abs=1e-4)
    assert files.read(mnist_folder / "t10k-labels-idx1-ubyte.gz")[:3].tolist() == [7, 2, 1]
