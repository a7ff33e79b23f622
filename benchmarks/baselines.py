"""The alternatives to esrerank: hybrid search with MiniLM, and a cross-encoder."""

import base64
import pickle
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np
from elasticsearch import helpers
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from threadpoolctl import threadpool_limits
from tokenizers import Tokenizer

from esrerank.engine.connection import Connection
from esrerank.indexer.client import open_client
from esrerank.local.cache import get_cache_directory
from esrerank.model.encoder import batch_by_length, onnxruntime
from esrerank.model.passages import split_body
from esrerank.ranking.query import DENSE_TOP_K
from esrerank.settings import Settings

MINILM, CROSS_ENCODER = "Xenova/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
CACHE_DIRECTORY = get_cache_directory() / "benchmarks"
DIMENSIONS = 384
TITLE_WEIGHT = 0.5  # of the question in each passage's vector, as in esrerank
BM25_WEIGHT = 0.1  # of a hit's share of the best BM25 score, which is added to the cosine
NEIGHBOR_BOOST = 1000.0  # puts the neighbors ahead of every BM25 hit
HNSW_LINKS, HNSW_BUILD_DEPTH, HNSW_SEARCH_DEPTH = 16, 64, 64

Hits = list[dict]


def fetch_model_file(name: str, filename: str) -> str:
    """Return the path of `filename` in the model `name`. Only the first call uses the network."""
    return try_to_load_from_cache(name, filename) or hf_hub_download(name, filename)


class Transformer:
    """The ONNX `graph` of the Hugging Face model `name`, run on `thread_count` threads."""

    def __init__(
        self, name: str, graph: str | Path, thread_count: int, max_tokens: int = 128
    ) -> None:
        self._tokenizer = Tokenizer.from_file(fetch_model_file(name, "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(graph, options)

    def iter_outputs(self, texts: Sequence) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield positions in `texts` and their outputs, in batches that need no padding."""
        if len(texts) == 1:  # `encode_batch` would use a thread pool
            encodings = [self._tokenizer.encode(texts[0])]
        else:
            encodings = self._tokenizer.encode_batch(texts)
        for rows in batch_by_length([encoding.ids for encoding in encodings], 32):
            token_ids = np.array([encodings[row].ids for row in rows])
            inputs = {
                "input_ids": token_ids,
                "attention_mask": np.ones_like(token_ids),
                "token_type_ids": np.array([encodings[row].type_ids for row in rows]),
            }
            yield rows, self._session.run(None, inputs)[0]


class MiniLM(Transformer):
    """all-MiniLM-L6-v2 as int8 ONNX."""

    def __init__(self, threads: int = 1, max_tokens: int = 128) -> None:
        super().__init__(
            MINILM, fetch_model_file(MINILM, "onnx/model_quantized.onnx"), threads, max_tokens
        )

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each of `texts`."""
        vectors = np.empty((len(texts), DIMENSIONS), np.float32)
        for rows, token_states in self.iter_outputs(texts):
            vectors[rows] = token_states.sum(axis=1)
        return normalize_rows(vectors)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of `vectors` to unit length."""
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embed_entries(model: MiniLM, entries: Sequence[dict]) -> list[np.ndarray]:
    """Return the vectors of each of `entries`: its question's, and then one for each passage.

    The passages and their pooling are esrerank's. Each distinct sentence is encoded once.
    """
    passages = [
        [passage.sentences for passage in split_body([entry.get("answer", "")])]
        for entry in entries
    ]
    questions = [entry["question"] for entry in entries]
    texts = list(dict.fromkeys(chain(questions, *map(chain.from_iterable, passages))))
    rows = {text: row for row, text in enumerate(texts)}
    embeddings = np.concatenate(
        [model.encode(texts[start : start + 4000]) for start in range(0, len(texts), 4000)]
    )
    entry_vectors = []
    for question, entry_passages in zip(questions, passages, strict=True):
        title = embeddings[rows[question]]
        means = [embeddings[[rows[text] for text in each]].mean(axis=0) for each in entry_passages]
        vectors = [title, *(mean + TITLE_WEIGHT * title for mean in means)]
        entry_vectors.append(normalize_rows(np.array(vectors)))
    return entry_vectors


class HybridIndex(NamedTuple):
    """The vectors that an app keeps in memory for hybrid search."""

    graph: faiss.IndexHNSWFlat
    entry_ids: list[str]  # of each vector
    row_ranges: dict[str, range]  # of each entry's vectors

    @classmethod
    def build(cls, entries: Sequence[dict], model: MiniLM | None = None) -> "HybridIndex":
        """Embed `entries`, each with an `id`, a `question` and an `answer`, using `model`."""
        entry_vectors = embed_entries(model or MiniLM(), entries)
        graph = faiss.IndexHNSWFlat(DIMENSIONS, HNSW_LINKS, faiss.METRIC_INNER_PRODUCT)
        graph.hnsw.efConstruction, graph.hnsw.efSearch = HNSW_BUILD_DEPTH, HNSW_SEARCH_DEPTH
        graph.add(np.concatenate(entry_vectors))
        entry_ids, row_ranges = [], {}
        for entry, vectors in zip(entries, entry_vectors, strict=True):
            row_ranges[entry["id"]] = range(len(entry_ids), len(entry_ids) + len(vectors))
            entry_ids += [entry["id"]] * len(vectors)
        return cls(graph, entry_ids, row_ranges)

    @classmethod
    def load(cls, path: Path) -> "HybridIndex":
        """Read the index that `save` wrote to `path`."""
        return pickle.loads(path.read_bytes())

    def save(self, path: Path) -> None:
        """Write the index to `path`."""
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(self))


class HybridSearch:
    """Hybrid search in one engine request, with as many candidates as esrerank ranks."""

    def __init__(self, index: HybridIndex) -> None:
        self._index, self._model = index, MiniLM()
        faiss.omp_set_num_threads(1)  # one query is too little work to share
        threadpool_limits(1, "blas")

    def search(self, body: dict, text: str, send: Callable[[dict], Hits]) -> Hits:
        """Return the first page of the search `body` for `text`. `send` queries the engine."""
        query_vector = self._model.encode([text])
        neighbor_ids = self._find_neighbors(query_vector)
        neighbor_clause = {
            "constant_score": {"filter": {"ids": {"values": neighbor_ids}}, "boost": NEIGHBOR_BOOST}
        }
        hybrid_query = {"bool": {"should": [body["query"], neighbor_clause]}}
        hits = send(body | {"query": hybrid_query, "size": Settings.window + len(neighbor_ids)})

        bm25 = np.array(
            [hit["_score"] - NEIGHBOR_BOOST * (hit["_id"] in neighbor_ids) for hit in hits]
        )
        cosines = self._compute_best_cosines(query_vector[0], hits)
        scores = cosines + BM25_WEIGHT * bm25 / max(bm25.max(), 0.01)
        return [hits[position] for position in np.argsort(-scores)[: body.get("size", 10)]]

    def _find_neighbors(self, query_vector: np.ndarray) -> list[str]:
        # An entry has several vectors, so more rows are needed than entries.
        _, (rows,) = self._index.graph.search(query_vector, 3 * DENSE_TOP_K)
        entry_ids = dict.fromkeys(self._index.entry_ids[row] for row in rows.tolist() if row >= 0)
        return list(entry_ids)[:DENSE_TOP_K]

    def _compute_best_cosines(self, query_vector: np.ndarray, hits: Hits) -> np.ndarray:
        ranges = [self._index.row_ranges[hit["_id"]] for hit in hits]
        vectors = self._index.graph.reconstruct_batch(np.fromiter(chain(*ranges), np.int64))
        starts = np.cumsum([0, *map(len, ranges[:-1])])
        return np.maximum.reduceat(vectors @ query_vector, starts)


def index_with_minilm(url: str, index: str, entries: Sequence[dict], model: MiniLM) -> None:
    """Embed `entries` with `model`, and load them with their vectors into a new `index` at `url`.

    The official bulk helper overlaps the two.
    """

    def iter_actions() -> Iterator[dict]:
        remaining_entries = iter(entries)
        while batch := list(islice(remaining_entries, 1000)):
            for entry, vectors in zip(batch, embed_entries(model, batch), strict=True):
                packed = base64.b64encode((vectors * 127).astype(np.int8)).decode()
                yield {"_index": index, "_id": entry["id"], "_source": entry | {"vectors": packed}}

    text = {"type": "text", "analyzer": "english"}
    properties = {"question": text, "answer": text, "category": {"type": "keyword"}}
    mappings = {"properties": properties | {"vectors": {"type": "binary"}}}
    with open_client(Connection.from_url(url)) as client:
        client.indices.create(index=index, mappings=mappings, settings={"refresh_interval": -1})
        for _ in helpers.parallel_bulk(client, iter_actions(), 2):
            pass
        client.indices.refresh(index=index)


class CrossEncoder(Transformer):
    """ms-marco-MiniLM-L6-v2 as int8 ONNX, on two threads."""

    def __init__(self) -> None:
        graph = CACHE_DIRECTORY / "cross-encoder-int8.onnx"
        if not graph.exists():
            _export_cross_encoder(graph)
        super().__init__(CROSS_ENCODER, graph, thread_count=2)

    def rerank(self, query: str, texts: Sequence[str]) -> list[int]:
        """Return the positions of `texts`, the most relevant to `query` first."""
        scores = np.empty(len(texts))
        for rows, logits in self.iter_outputs([(query, text) for text in texts]):
            scores[rows] = logits[:, 0]
        return np.argsort(-scores).tolist()


def _export_cross_encoder(path: Path) -> None:
    """It needs PyTorch, and runs only once."""
    import torch
    from onnxruntime.quantization import quantize_dynamic
    from transformers import AutoModelForSequenceClassification

    model = AutoModelForSequenceClassification.from_pretrained(
        CROSS_ENCODER, attn_implementation="eager"
    )
    input_names = ["input_ids", "attention_mask", "token_type_ids"]
    float_path = path.with_suffix(".float")
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        model,
        tuple(torch.ones((2, 8), dtype=torch.long) for _ in input_names),
        str(float_path),
        input_names=input_names,
        dynamic_axes={name: {0: "batch", 1: "length"} for name in input_names},
        dynamo=False,
    )
    quantize_dynamic(float_path, path, per_channel=True)
    float_path.unlink()
