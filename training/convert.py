"""Convert a sentence-transformers model to a model directory, and check it against the original."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from sentence_transformers import SentenceTransformer

from esrerank.errors import InputError
from esrerank.model.encoder import Model
from esrerank.model.manifest import GRAPH, Prefixes

from .batches import FloatArray
from .data.probes import TRANSLATED_TEXTS, UNRELATED_TEXTS
from .embedding_space import UNRELATED_DISTANCE, compute_unit_vector_scales, create_random_rotation
from .model_directory import build_model_files, write_model_directory
from .teacher import copy_tokenizer, is_multilingual, load_transformer

MAX_TOKENS = 128
MIN_COSINE, TARGET_COSINE = 0.95, 0.98  # between the original and the converted embeddings
CHECK_TEXTS = [*UNRELATED_TEXTS, *TRANSLATED_TEXTS, " ".join(UNRELATED_TEXTS)]


class ConversionReport(NamedTuple):
    """The fields are the keys of `convert --json`."""

    out: Path
    fingerprint: str
    dimensions: int
    multilingual: bool
    cosine: float

    def to_json(self) -> dict[str, Any]:
        """Return the object that `convert --json` prints."""
        return self._asdict() | {"out": str(self.out)}

    def __str__(self) -> str:
        return (
            f"On {len(CHECK_TEXTS)} test texts, the mean cosine to the original's vectors is "
            f"{self.cosine:.3f}. It reads {'more than' if self.multilingual else 'only'} English.\n"
            f"Wrote {self.out}: give it to index and serve as --model."
        )


class RescaledTransformer(torch.nn.Module):
    """`original`, with its embeddings centered, rotated and scaled, which keeps distance order.

    Some models put all texts close together. Here the median distance between
    `unrelated_embeddings` is always UNRELATED_DISTANCE.
    """

    def __init__(self, original: SentenceTransformer, unrelated_embeddings: FloatArray) -> None:
        super().__init__()
        self.original = original
        self.dimensions = unrelated_embeddings.shape[1]
        self.int8_gain, self.distance_scale = compute_unit_vector_scales(self.dimensions)
        self.mean = torch.tensor(unrelated_embeddings.mean(axis=0))
        factor = UNRELATED_DISTANCE / torch.pdist(torch.tensor(unrelated_embeddings)).median()
        self.matrix = factor * torch.tensor(create_random_rotation(self.dimensions, 0)).float()

    def transform_embeddings(self, embeddings: torch.Tensor) -> torch.Tensor:
        """Map the original's `embeddings` into the serving space."""
        return (torch.nn.functional.normalize(embeddings) - self.mean) @ self.matrix

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """Return the int8 embeddings of `tokens`, which have no padding."""
        inputs = {"input_ids": tokens.long(), "attention_mask": torch.ones_like(tokens).long()}
        embeddings = self.transform_embeddings(self.original(inputs)["sentence_embedding"])
        return (self.int8_gain * embeddings).round().clip(-127, 127).to(torch.int8)


def convert_model(
    name: str, output_directory: Path, query_prefix: str | None, document_prefix: str | None
) -> ConversionReport:
    """Convert the model `name` and write it to `output_directory`.

    `query_prefix` and `document_prefix` replace the model's own prompts, unless they are None.
    """
    original = load_transformer(name, "cpu").float().eval()
    original.max_seq_length = max_tokens = min(MAX_TOKENS, original.max_seq_length or MAX_TOKENS)
    if query_prefix is None:
        query_prefix = original.prompts.get("query") or ""
    if document_prefix is None:
        document_prefix = original.prompts.get("document") or original.prompts.get("passage") or ""
    prefixes = Prefixes(query_prefix, document_prefix)
    unrelated_embeddings = _encode_texts(original, UNRELATED_TEXTS, document_prefix)
    network = RescaledTransformer(original, unrelated_embeddings).eval()
    tokenizer = copy_tokenizer(original)
    tokenizer.enable_truncation(max_tokens)
    manifest_fields = {
        "dimensions": network.dimensions,
        "max_tokens": max_tokens,
        "scale": network.distance_scale / network.int8_gain,
        "prefixes": prefixes,
        "multilingual": is_multilingual(original),
        "provenance": {"recipe": "convert", "from": name},
    }
    with tempfile.TemporaryDirectory() as trial_directory:
        for graph in _iter_int8_graphs(network, tokenizer.encode(UNRELATED_TEXTS[0]).ids, name):
            model = build_model_files(graph, tokenizer.to_str().encode(), **manifest_fields)
            write_model_directory(Path(trial_directory), model)
            cosine = _compute_mean_cosine(Model(trial_directory), network, prefixes)
            if cosine >= TARGET_COSINE:
                break
    if not cosine >= MIN_COSINE:
        raise InputError(
            f"cannot convert {name} to int8: the mean cosine to the original's vectors must be at "
            f"least {MIN_COSINE}, got {cosine:.3f}. Nothing was written"
        )
    manifest = model.manifest
    manifest.provenance["cosine_to_original"] = round(cosine, 4)
    write_model_directory(output_directory, model)
    return ConversionReport(
        output_directory, manifest.fingerprint, manifest.dimensions, manifest.multilingual, cosine
    )


def _encode_texts(original: SentenceTransformer, texts: list[str], prefix: str) -> FloatArray:
    return original.encode(texts, prompt=prefix, normalize_embeddings=True, batch_size=8)


def _iter_int8_graphs(
    network: RescaledTransformer, example_ids: list[int], name: str
) -> Iterator[bytes]:
    """Yield the graph with every layer in int8, and then with the down-projections in float32.

    In some models, such as mpnet, the inputs of those layers have outliers that int8 cannot hold.
    """
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        float_path, int8_path = Path(directory, "float32.onnx"), Path(directory, GRAPH)
        try:
            torch.onnx.export(
                network,
                (torch.tensor([example_ids], dtype=torch.int32),),
                float_path,
                input_names=["tokens"],
                dynamic_axes={"tokens": {1: "time"}},
                opset_version=17,
                dynamo=False,
            )
        except RuntimeError as error:
            raise InputError(f"cannot convert {name}: {str(error).splitlines()[0]}") from error
        for excluded in ([], _find_down_projections(float_path)):
            # A CPU without VNNI adds products in 16 bits, which 8-bit weights would overflow.
            quantize_dynamic(
                float_path,
                int8_path,
                per_channel=True,
                reduce_range=True,
                nodes_to_exclude=excluded,
            )
            yield int8_path.read_bytes()


def _find_down_projections(path: Path) -> list[str]:
    graph = onnx.load(path, load_external_data=False).graph
    kernels = {
        weight.name
        for weight in graph.initializer
        if len(weight.dims) == 2 and weight.dims[0] > weight.dims[1]
    }
    return [
        node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in kernels
    ]


def _compute_mean_cosine(model: Model, network: RescaledTransformer, prefixes: Prefixes) -> float:
    """Compare `model` as served with the original, and return the lower mean of both prefixes."""
    cosines = []
    for prefix, is_query in {prefixes.document: False, prefixes.query: True}.items():
        original_embeddings = torch.tensor(_encode_texts(network.original, CHECK_TEXTS, prefix))
        expected = network.transform_embeddings(original_embeddings)
        actual = torch.tensor(model.encode(CHECK_TEXTS, query=is_query)).float()
        cosines.append(torch.cosine_similarity(actual, expected).mean().item())
    return min(cosines)
