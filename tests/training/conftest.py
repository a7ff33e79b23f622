import os
import re
import string

import pytest

from esrerank.training.data.probes import UNRELATED_TEXTS
from esrerank.training.libraries import DEFAULT_ENVIRONMENT

from .extra import NOUNS, VERBS

# As the commands do, before any training library is imported.
os.environ.update(DEFAULT_ENVIRONMENT | dict(os.environ))


@pytest.fixture(scope="session")
def wordnet_directory(tmp_path_factory):
    """A database of two senses, in WordNet's format."""
    directory = tmp_path_factory.mktemp("wordnet")
    for part in ("noun", "verb", "adj", "adv"):
        for kind in ("data", "index"):
            (directory / f"{kind}.{part}").write_text("  1 A license.  \n")
    (directory / "data.noun").write_text(
        '00000010 06 n 02 card 0 key 1 000 | a flat thing to pay with; "she lost her card"  \n'
        "00000020 18 n 02 card 2 wit 0 000 | a joker  \n"
    )
    (directory / "index.noun").write_text("card n 2 1 @ 2 1 00000010 00000020  \n")
    return directory


@pytest.fixture(scope="session")
def transformer_directory(tmp_path_factory):
    """A tiny sentence-transformers model with random weights, max pooling and prefixes."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
    from transformers import BertConfig, BertModel, BertTokenizer

    directory = tmp_path_factory.mktemp("transformer")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "asked", "stored", *NOUNS, *VERBS]
    words += ["my", *re.findall("[a-z]+", " ".join(UNRELATED_TEXTS).lower())]
    words += [start + letter for start in ("", "##") for letter in string.ascii_lowercase + "日本"]
    words = list(dict.fromkeys(words))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, initializer_range=0.1, **sizes)
    BertModel(config).save_pretrained(directory)
    BertTokenizer({word: row for row, word in enumerate(words)}).save_pretrained(directory)
    modules = [Transformer(str(directory)), Pooling(64, "max")]
    model = SentenceTransformer(modules=modules, prompts={"query": "asked ", "document": "stored "})
    model.save(str(directory), create_model_card=False)
    return directory
