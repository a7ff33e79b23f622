"""All that differs between Keras's backends. The differences affect speed, not results."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from .batches import TokenIds, count_tokens

IS_TENSORFLOW = keras.backend.backend() == "tensorflow"
# JAX always compiles with XLA, once for each input shape. On TensorFlow, XLA is slower.
USES_XLA = keras.backend.backend() == "jax"
XLA_WIDTHS = (12, 20, 32, 64)

if IS_TENSORFLOW:
    import tensorflow as tf


def trim_padding(token_ids: TokenIds) -> TokenIds:
    """Drop the columns of `token_ids` that hold only padding. With XLA, keep one of XLA_WIDTHS."""
    width = count_tokens(token_ids).max(initial=1)
    if USES_XLA:
        width = next((allowed for allowed in XLA_WIDTHS if allowed >= width), width)
    return token_ids[..., :width]


def gather_rows(table: Any, indices: Any) -> Any:
    """Return the rows `indices` of the variable `table`. On TensorFlow, the gradient is sparse."""
    if IS_TENSORFLOW:
        return tf.gather(table.value, indices)  # `ops.take` would first copy the whole table
    return ops.take(table, indices, axis=0)


def select_gradient_rows(gradient: Any) -> tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]:
    """Restrict an update to the rows of a table that `gradient` covers: all, if it is dense.

    Return the gradient of those rows, a function that reads them from a variable, and a function
    that turns their new values into an argument for `Optimizer.assign`.
    """
    if not IS_TENSORFLOW:
        return gradient, lambda variable: variable.value, lambda values: values
    rows, segments = tf.unique(gradient.indices)
    return (
        tf.math.unsorted_segment_sum(gradient.values, segments, tf.size(rows)),
        lambda variable: gather_rows(variable, rows),
        lambda values: tf.IndexedSlices(values, rows),
    )
