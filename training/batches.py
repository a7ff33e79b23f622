"""Right-padded token id matrices, and their grouping into batches of similar length."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

PADDING_ID = -1

TokenIds = NDArray[np.int32]
RowIndices = NDArray[np.int64]
FloatArray = NDArray[np.float32]


def pad_token_ids(sequences: Sequence[Sequence[int]], width: int) -> TokenIds:
    """Return `sequences` as a matrix of `width` columns. No sequence may be longer than that."""
    token_ids = np.full((len(sequences), width), PADDING_ID, np.int32)
    lengths = np.fromiter(map(len, sequences), int)
    is_token = np.arange(width) < lengths[:, None]
    token_ids[is_token] = np.fromiter(chain.from_iterable(sequences), np.int32)
    return token_ids


def count_tokens(token_ids: TokenIds) -> NDArray[np.int16]:
    """Return the length of each row of `token_ids`, without its padding."""
    return (token_ids != PADDING_ID).sum(axis=-1, dtype=np.int16)


def batch_by_length(rows: RowIndices, lengths: NDArray[np.integer], batch_size: int) -> RowIndices:
    """Group `rows` by their `lengths`, to minimize padding. Each result row is one batch.

    All batches have the same size, since a backend compiles again for each new shape. The size is
    at most `batch_size`, and the first of `rows` are repeated to fill the last batch.
    """
    batch_size = max(1, min(batch_size, len(rows)))
    rows = np.concatenate([rows, rows[: -len(rows) % batch_size]])
    return rows[lengths[rows].argsort(kind="stable")].reshape(-1, batch_size)


def shuffle_batches(
    rows: RowIndices, lengths: NDArray[np.integer], batch_size: int, rng: np.random.Generator
) -> RowIndices:
    """Return one epoch of `batch_by_length` batches, with members and order drawn from `rng`."""
    return rng.permutation(batch_by_length(rng.permutation(rows), lengths, batch_size))
