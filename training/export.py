"""Export an encoder as an int8 ONNX graph, and read its weights back.

The graph is written by hand so that every 8-bit range is fixed, and a text's embedding does not
depend on its batch. It also has about half the nodes that a converter would produce.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from .model_directory import ModelFiles, build_model_files
from .networks.bilstm import ACTIVATION_LIMIT, HASH_MULTIPLIER, BiLSTMEncoder
from .networks.encoder import Encoder
from .networks.malstm import MaLSTMEncoder
from .tokenization import MAX_TOKENS

INPUT_NAME = "tokens"
OPSETS = {"": 18, "com.microsoft": 1}
# Without VNNI, a CPU adds pairs of products in 16 bits, which full 8-bit weights would overflow.
MAX_KERNEL_LEVEL = 63
TABLE_PERCENTILE = 99.999  # clipping a few outliers keeps the quantization step of a table small
LSTM_WEIGHT_NAMES = ("kernel", "recurrent_kernel", "bias")
GATE_ORDER = np.array([0, 3, 1, 2])  # Keras orders an LSTM's gates i, f, c, o; ONNX i, o, f, c
# The biases of two units whose gates are always open: one counts up, and the other down.
SATURATED_BIASES = np.array([[20, 20], [20, 20], [20, 20], [20, -20]], np.float32)


def export_model(encoder: Encoder, **manifest_fields: Any) -> ModelFiles:
    """Return the files that serve `encoder`. `manifest_fields` are those that it does not fix."""
    return build_model_files(
        export_onnx(encoder),
        encoder.tokenizer.to_str().encode(),
        dimensions=encoder.dimensions,
        max_tokens=MAX_TOKENS,
        scale=encoder.distance_scale / encoder.int8_gain,
        **manifest_fields,
    )


def export_onnx(encoder: Encoder) -> bytes:
    """Return the ONNX model that computes `encoder.call` for rows without padding."""
    graph = GraphBuilder(encoder.weights)
    if isinstance(encoder, BiLSTMEncoder):
        embeddings = _add_bilstm_encoder(graph, encoder)
    elif isinstance(encoder, MaLSTMEncoder):
        inputs = graph.add_lookup(encoder.token_table, graph.tokens)
        embeddings = graph.add_node("Gather", graph.add_lstm(encoder.lstm.cell, inputs), -1)
    else:
        raise TypeError(f"encoder must be a BiLSTM or a MaLSTM, got {type(encoder).__name__}")
    return graph.serialize(embeddings, encoder.int8_gain)


def read_weights(onnx_model: bytes, weight_count: int) -> list[np.ndarray]:
    """Return the `weight_count` dequantized weights of `onnx_model`, in Keras's order.

    The graph holds all that further training needs, so a model directory has no second copy.
    """
    initializers = onnx.load_from_string(onnx_model).graph.initializer
    arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in initializers}
    names = (f"weight.{index}" for index in range(weight_count))
    return [arrays[name] * arrays.get(f"{name}.step", 1) for name in names]


def _add_bilstm_encoder(graph: "GraphBuilder", encoder: BiLSTMEncoder) -> str:
    add_node, limit, width = graph.add_node, ACTIVATION_LIMIT, encoder.config.hidden_dim
    tokens = add_node("Cast", graph.tokens, to=TensorProto.INT64)
    previous = add_node("Pad", tokens, [1, 0, -1, 0])
    hashes = add_node("Add", add_node("Mul", previous, HASH_MULTIPLIER), tokens)
    buckets = add_node("Mod", hashes, encoder.config.bigram_bucket_count)
    token_embeddings = graph.add_lookup(encoder.token_table, tokens)
    bigram_embeddings = graph.add_lookup(encoder.bigram_table, buckets)
    hidden = add_node("Concat", token_embeddings, bigram_embeddings, axis=-1)

    for lstm, projection in zip(encoder.lstms, encoder.lstm_projections, strict=True):
        cells = [direction.cell for direction in lstm.directions]
        states = graph.add_int8_bilstm(cells, graph.add_rms_norm(hidden, width), limit)
        hidden = add_node("Add", hidden, graph.add_int8_dense(projection, states, -1, 1))

    pooling_logits = add_node("MatMul", graph.add_rms_norm(hidden, width), encoder.pooling.kernel)
    weighted = add_node("Mul", hidden, add_node("Softplus", pooling_logits))
    pooled = graph.add_rms_norm(add_node("ReduceSum", weighted, [0], keepdims=0), width)

    for up, down in zip(encoder.up_projections, encoder.down_projections, strict=True):
        expanded = graph.add_int8_dense(up, pooled, -limit, limit)
        residual = graph.add_int8_dense(down, expanded, 0, 6)  # this clipping is the relu6
        pooled = graph.add_rms_norm(add_node("Add", pooled, residual), width)
    return add_node("LpNormalization", graph.add_int8_dense(encoder.head, pooled, -limit, limit))


class GraphBuilder:
    """Each method returns the name of its output. Sequences are laid out [time, batch, width]."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._weight_names = {id(weight): f"weight.{index}" for index, weight in enumerate(weights)}
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []
        self.tokens = self.add_node("Transpose", INPUT_NAME)

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add `operator` with `attributes`. Each of `inputs` is a name, a weight or a constant."""
        names = [each if isinstance(each, str) else self._add_initializer(each) for each in inputs]
        output = f"{operator}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_lookup(self, table: Any, indices: str) -> str:
        """Add a lookup of the rows `indices` in `table`, which is stored in int8."""
        step = np.percentile(np.abs(table.numpy()), TABLE_PERCENTILE) / 127
        quantized, step_name = self._add_int8_initializer(table, step, 127)
        rows = self.add_node("Gather", quantized, indices)
        return self.add_node("DequantizeLinear", rows, step_name)

    def add_int8_dense(self, layer: Any, inputs: str, low: float, high: float) -> str:
        """Add the dense `layer`, without its activation, on `inputs` clipped to `low`..`high`."""
        step = np.float32((high - low) / 255)
        zero_point = np.uint8(round(-low / step))
        kernel, kernel_steps = self._add_kernel(layer.kernel)
        quantized = self.add_node("QuantizeLinear", inputs, step, zero_point)
        operands = (quantized, kernel, step, kernel_steps, zero_point, "", layer.bias)
        return self.add_node("MatMulIntegerToFloat", *operands, domain="com.microsoft")

    def add_rms_norm(self, inputs: str, width: int) -> str:
        """Scale `inputs`, vectors of `width` components, to a mean square of 1."""
        unit_vectors = self.add_node("LpNormalization", inputs)
        return self.add_node("Mul", unit_vectors, np.float32(width**0.5))

    def add_lstm(self, cell: Any, inputs: str) -> str:
        """Add a forward float32 LSTM with the weights of `cell`, and return its states."""
        *kernels, biases = (
            self._stack_gates([getattr(cell, name)], cell.units) for name in LSTM_WEIGHT_NAMES
        )
        transposed = [self.add_node("Transpose", kernel, perm=[0, 2, 1]) for kernel in kernels]
        biases = self.add_node("Pad", biases, [0, 0, 0, 4 * cell.units])
        states = self.add_node("LSTM", inputs, *transposed, biases, hidden_size=cell.units)
        return self._concatenate_directions(states)

    def add_int8_bilstm(self, cells: Sequence[Any], inputs: str, limit: float) -> str:
        """Add a BiLSTM with the forward and backward `cells`, on `inputs` clipped to ±`limit`.

        The runtime takes its 8-bit ranges from the extremes of a whole batch. To fix the ranges,
        two extra inputs always hold the limits, and two extra units always hold the highest and
        the lowest state that an LSTM can have reached. No weight reads any of the four.
        """
        units, limits = cells[0].units, np.array([-limit, limit], np.float32)
        inputs = self.add_node("Clip", inputs, *limits)
        for extreme in limits:
            inputs = self.add_node("Pad", inputs, [0, 0, 0, 0, 0, 1], extreme)
        kernels, quantization = [], []
        for name in LSTM_WEIGHT_NAMES[:2]:
            stored = [self._add_kernel(getattr(cell, name)) for cell in cells]
            quantized, steps = zip(*stored, strict=True)
            stacked = self._stack_gates(quantized, units, extra_units=2)
            kernels.append(self.add_node("Pad", stacked, [0, 0, 0, 0, 2, 0]))
            zero_points = np.zeros((2, 4 * (units + 2)), np.int8)
            quantization += [self._stack_gates(steps, units, extra_units=2), zero_points]
        saturated = np.pad(SATURATED_BIASES, [(0, 0), (units, 0)]).ravel()
        biases = self._stack_gates([cell.bias for cell in cells], units, extra_units=2)
        biases = self.add_node("Add", biases, saturated)
        biases = self.add_node("Pad", biases, [0, 0, 0, len(saturated)])
        states = self.add_node(
            "DynamicQuantizeLSTM",
            *(inputs, *kernels, biases, "", "", "", "", *quantization),
            hidden_size=units + 2,
            direction="bidirectional",
            domain="com.microsoft",
        )
        return self._concatenate_directions(self.add_node("Slice", states, [0], [units], [3]))

    def serialize(self, embeddings: str, gain: float) -> bytes:
        """Return the model whose output is `embeddings` times `gain`, rounded to int8."""
        output = self.add_node("QuantizeLinear", embeddings, np.float32(1 / gain), np.int8(0))
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info(INPUT_NAME, TensorProto.INT32, ["batch", "time"])],
            [helper.make_tensor_value_info(output, TensorProto.INT8, ["batch", None])],
            self._initializers,
        )
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def _concatenate_directions(self, states: str) -> str:
        transposed = self.add_node("Transpose", states, perm=[0, 2, 1, 3])
        return self.add_node("Reshape", transposed, [0, 0, -1])

    def _stack_gates(self, weights: Sequence[Any], units: int, extra_units: int = 0) -> str:
        """Stack the directions' `weights` in ONNX's gate order, with zeros for `extra_units`.

        The runtime folds these nodes into a constant when it loads the graph.
        """
        expanded = [self.add_node("Unsqueeze", weight, [0]) for weight in weights]
        stacked = self.add_node("Concat", *expanded, axis=0)
        padded = self.add_node("Pad", stacked, [0, 1], "", [-1])
        columns = units * GATE_ORDER[:, None] + np.arange(units)
        columns = np.pad(columns, [(0, 0), (0, extra_units)], constant_values=4 * units)
        return self.add_node("Gather", padded, columns.ravel(), axis=-1)

    def _add_kernel(self, weight: Any) -> tuple[str, str]:
        steps = np.abs(weight.numpy()).max(axis=0) / MAX_KERNEL_LEVEL
        return self._add_int8_initializer(weight, steps, MAX_KERNEL_LEVEL)

    def _add_initializer(self, value: Any, name: str = "") -> str:
        if id(value) in self._weight_names:
            name, value = self._weight_names[id(value)], value.numpy()
        name = name or f"constant.{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _add_int8_initializer(self, weight: Any, steps: Any, max_level: int) -> tuple[str, str]:
        """Store `weight` in multiples of `steps`, and return the names of both."""
        name = self._weight_names[id(weight)]
        steps = np.maximum(steps, 1e-12).astype(np.float32)
        quantized = np.clip(np.rint(weight.numpy() / steps), -max_level, max_level).astype(np.int8)
        return self._add_initializer(quantized, name), self._add_initializer(steps, f"{name}.step")
