"""Named arrays in one file, which is written once and then mapped into memory.

The arrays come first, each aligned to a cache line. A MessagePack table of contents follows, and
the last eight bytes give its length. Writing goes through `write` and not through a mapping, so a
full disk raises OSError, where a mapping would raise SIGBUS.
"""

import math
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from ..directories import open_private_file

ALIGNMENT = 64
TRAILER_SIZE = 8
CHUNK_ROWS = 1024  # rows of a ragged array that are copied at once

Array = NDArray[Any]
Mask = NDArray[np.bool_]
Rows = NDArray[np.int64]


class RaggedArray(NamedTuple):
    """Rows of varying length. Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    values: Array
    offsets: Rows

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes], dtype: Any, *item_shape: int) -> "RaggedArray":
        """Return `rows` as an array whose items have `dtype` and `item_shape`."""
        item_size = np.dtype(dtype).itemsize * math.prod(item_shape)
        values = np.frombuffer(b"".join(rows), dtype).reshape(-1, *item_shape)
        return cls(values, compute_offsets(np.array([len(row) // item_size for row in rows])))

    def get_bytes(self, rows: Rows) -> list[bytes]:
        """Return the bytes of each of `rows`."""
        bounds = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [self.values[start:stop].tobytes() for start, stop in bounds]

    def get_value_indices(self, rows: Rows) -> Rows:
        """Return the index in `values` of every item of `rows`."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)

    def iter_values(self, mask: Mask) -> Iterator[Array]:
        """Yield the items of the rows that `mask` selects, in chunks of bounded size."""
        for start in range(0, len(mask), CHUNK_ROWS):
            chunk_mask = mask[start : start + CHUNK_ROWS]
            offsets = self.offsets[start : start + len(chunk_mask) + 1]
            values = self.values[offsets[0] : offsets[-1]]
            yield values if chunk_mask.all() else values[chunk_mask.repeat(np.diff(offsets))]


class SortedKeys(NamedTuple):
    """A secondary index: keys in ascending order, each with the row that it belongs to."""

    keys: Rows
    rows: Rows

    @classmethod
    def from_keys(cls, keys: Rows, rows: Rows | None = None) -> "SortedKeys":
        """Return an index of `keys`. `rows` has the row of each, and defaults to its position."""
        order = keys.argsort(kind="stable")
        return cls(keys[order], order if rows is None else rows[order])

    def find_keys(self, keys: Rows) -> tuple[Rows, Rows]:
        """Return the positions of those of `keys` that are present, and a row for each."""
        indices = self.keys.searchsorted(keys)
        (positions,) = (self.keys.take(indices, mode="clip") == keys).nonzero()
        return positions, self.rows[indices[positions]]

    def find_range(self, first: int, last: int) -> Rows:
        """Return the rows whose key is between `first` and `last`, inclusive."""
        return self.rows[self.keys.searchsorted(first) : self.keys.searchsorted(last, "right")]


def compute_offsets(lengths: Array) -> Rows:
    """Return the `offsets` of a ragged array whose rows have `lengths`."""
    return np.concatenate([[0], lengths.cumsum()]).astype(np.int64)


class _ColumnInfo(msgspec.Struct, array_like=True):
    offset: int
    descr: Any  # the dtype, as the header of a .npy file describes it
    shape: tuple[int, ...]


class ColumnWriter:
    """Appends arrays to `file`."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.contents: dict[str, _ColumnInfo] = {}

    def write_array(self, name: str, array: Array) -> None:
        """Write `array` as the column `name`."""
        self.write_chunks(name, [array], like=array)

    def write_chunks(self, name: str, chunks: Iterable[Array], like: Array) -> None:
        """Write the concatenation of `chunks`, whose rows have the type and shape of `like`'s."""
        with self.open_column(name, like.dtype, like.shape[1:]) as file:
            for chunk in chunks:
                file.write(np.ascontiguousarray(chunk).data)

    @contextmanager
    def open_column(
        self, name: str, dtype: np.dtype[Any], row_shape: tuple[int, ...] = ()
    ) -> Iterator[BinaryIO]:
        """Yield the file, to write the bytes of the column `name` to."""
        self._file.write(bytes(-self._file.tell() % ALIGNMENT))
        offset = self._file.tell()
        yield self._file
        row_count = (self._file.tell() - offset) // (dtype.itemsize * math.prod(row_shape))
        self.contents[name] = _ColumnInfo(offset, dtype_to_descr(dtype), (row_count, *row_shape))


@contextmanager
def write_columns(path: Path) -> Iterator[ColumnWriter]:
    """Yield a writer for the new file `path`, which is durable once the block has ended."""
    try:
        with open(path, "xb", opener=open_private_file) as file:
            yield (writer := ColumnWriter(file))
            contents = msgspec.msgpack.encode(writer.contents)
            file.write(contents + len(contents).to_bytes(TRAILER_SIZE))
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def map_columns(path: Path) -> dict[str, Array]:
    """Return the arrays of `path`, read-only. Raise ValueError if the file is incomplete.

    They stay readable after the file is deleted, and all processes share their memory.
    """
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    contents_size = int.from_bytes(data[-TRAILER_SIZE:])
    if contents_size > len(data) - TRAILER_SIZE:
        raise ValueError(f"{path} is truncated")
    encoded_contents = data[-TRAILER_SIZE - contents_size : -TRAILER_SIZE]
    contents = msgspec.msgpack.decode(encoded_contents, type=dict[str, _ColumnInfo])
    return {
        name: np.frombuffer(
            data, descr_to_dtype(column.descr), math.prod(column.shape), column.offset
        ).reshape(column.shape)
        for name, column in contents.items()
    }
