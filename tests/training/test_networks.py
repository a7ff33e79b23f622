"""The exported ONNX graph computes what the Keras network does."""

import numpy as np
import pytest
from tokenizers import Tokenizer

from esrerank.model.encoder import Model, onnxruntime
from esrerank.model.manifest import BUNDLED, TOKENIZER
from esrerank.training.data.probes import UNRELATED_TEXTS

from .extra import ignore_library_warnings, requires_train_extra

pytestmark = [requires_train_extra, ignore_library_warnings]

TEXTS = ["card", "some other words " * 30, *UNRELATED_TEXTS]
# The measured errors, with a small margin. Rounding the output alone causes 0.5 int8 steps.
MAX_ERROR_STEPS = {"BiLSTMEncoder": 4.0, "MaLSTMEncoder": 0.501}
MAX_WEIGHT_ERROR = 0.07  # relative, in the L2 norm
MAX_BUNDLED_ERROR = 0.03  # relative, in the L2 norm


@pytest.fixture(params=["bilstm", "malstm"])
def encoder(request):
    """A small network with seeded random weights."""
    import keras

    from esrerank.training.networks.bilstm import BiLSTMEncoder, EncoderConfig
    from esrerank.training.networks.malstm import MaLSTMEncoder

    tokenizer, rng = Tokenizer.from_file(str(BUNDLED / TOKENIZER)), np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    if request.param == "bilstm":
        network = BiLSTMEncoder(tokenizer, EncoderConfig(bigram_bucket_count=101, lstm_units=24))
    else:
        network = MaLSTMEncoder(tokenizer, np.zeros((5000, 20), np.float32), 16)
    for weight in network.weights:
        noise_std = 0.3 if weight is network.token_table else 0.05
        weight.assign(weight.numpy() + rng.normal(0, noise_std, weight.shape))
    return network


def test_graph_matches_network(encoder):
    from esrerank.training.export import INPUT_NAME, export_onnx, read_weights

    graph, original_weights = export_onnx(encoder), encoder.get_weights()
    stored_weights = read_weights(graph, len(original_weights))
    for stored, original in zip(stored_weights, original_weights, strict=True):
        assert np.linalg.norm(stored - original) <= MAX_WEIGHT_ERROR * np.linalg.norm(original)
    encoder.set_weights(stored_weights)  # so that only the graph's arithmetic differs
    session, token_ids = onnxruntime.InferenceSession(graph), encoder.tokenize(TEXTS)
    served = [session.run(None, {INPUT_NAME: row[None, row >= 0]})[0][0] for row in token_ids]
    errors = np.abs(served - encoder.int8_gain * encoder.encode(token_ids))
    assert errors.max() < MAX_ERROR_STEPS[type(encoder).__name__]


def test_batch_does_not_change_graph_output(encoder):
    from esrerank.training.export import INPUT_NAME, export_onnx

    session = onnxruntime.InferenceSession(export_onnx(encoder))
    token_ids = np.random.default_rng(0).integers(1000, 5000, (40, 9), np.int32)
    one_by_one = [session.run(None, {INPUT_NAME: row[None]})[0][0] for row in token_ids]
    assert np.array_equal(session.run(None, {INPUT_NAME: token_ids})[0], one_by_one)


def test_bundled_model_loads_into_network_and_exports_same_vectors(tmp_path):
    from esrerank.training.export import export_model
    from esrerank.training.model_directory import write_model_directory
    from esrerank.training.recipes.base_model import load_base_model

    network, expected = load_base_model(BUNDLED).encoder, Model().encode(TEXTS)
    write_model_directory(tmp_path, export_model(network, provenance={}))
    assert np.array_equal(Model(tmp_path).encode(TEXTS), expected)
    float_embeddings = network.encode(network.tokenize(TEXTS))
    errors = np.linalg.norm(expected / network.int8_gain - float_embeddings, axis=1)
    assert errors.max() < MAX_BUNDLED_ERROR


@pytest.mark.parametrize(
    "text",
    [
        "I can't pay $3,000.50 (or 5%), and they'll say: no!",
        "Why cannot John's e-mail reach a/b on node.js or C++?",
        "Isn't it odd... what's at 10:30?",
    ],
)
def test_serving_splits_words_as_nltk_does(text):
    from nltk.tokenize import NLTKWordTokenizer

    from esrerank.training.recipes.manhattan import UNKNOWN_TOKEN, build_treebank_tokenizer
    from esrerank.training.tokenization import tokenize_for_student

    words = NLTKWordTokenizer().tokenize(text.lower())
    vocabulary = {word: row for row, word in enumerate(dict.fromkeys([*words, UNKNOWN_TOKEN]))}
    [token_ids] = tokenize_for_student(build_treebank_tokenizer(vocabulary), [text])
    assert token_ids[token_ids >= 0].tolist() == [vocabulary[word] for word in words]
