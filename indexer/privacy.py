"""The hidden fields that hold an entry's paraphrases, and the secret that keys their hashes.

A paraphrase from the FAQ's own files is the editor's, and is indexed whole. One from `--duplicates`
is private, since a customer may have written it: only its redacted words are indexed, unordered.
"""

import hmac
import secrets

from elasticsearch import Elasticsearch

from esrerank.dsl.values import Json

from .corpus import Entry
from .mapping import DUPLICATES_FIELD, PARAPHRASE_KEYS_FIELD, PRIVATE_KEYS_FIELD
from .readers.ids import compute_paraphrase_key
from .redaction import iter_words

# The secret is stored as an unused token filter, since the proxy relays an index's mapping but not
# its settings, and analysis is the only part of the settings that accepts free text.
SECRET_FILTER = "index.analysis.filter.esrerank_secret"


def generate_secret() -> str:
    """Return a random HMAC key for a new index."""
    return secrets.token_hex(16)


def build_secret_settings(secret: str) -> Json:
    """Return the index settings that store `secret`."""
    return {f"{SECRET_FILTER}.type": "stop", f"{SECRET_FILTER}.stopwords": secret}


def fetch_secrets(client: Elasticsearch, index: str) -> list[str]:
    """Return the secret of each index that `index` resolves to. Format 1 indices have none."""
    setting_name = f"{SECRET_FILTER}.stopwords"
    response = client.indices.get_settings(index=index, name=setting_name, flat_settings=True)
    all_settings = [description["settings"] for description in response.values()]
    return [settings[setting_name] for settings in all_settings if setting_name in settings]


def compute_private_key(secret: str, text: str) -> str:
    """Return an HMAC of `text`. Without `secret`, a caller cannot use it to confirm a guess."""
    return hmac.digest(secret.encode(), compute_paraphrase_key(text).encode(), "sha256")[:10].hex()


def build_paraphrase_fields(entry: Entry, secret: str) -> Json:
    """Return the hidden fields for `entry`'s paraphrases, in the index whose key is `secret`."""
    public_texts = entry.public_texts
    fields = {PARAPHRASE_KEYS_FIELD: [compute_paraphrase_key(text) for text in public_texts]}
    if entry.paraphrases:
        # Each word is a separate value, so that no phrase matches across two of them.
        private_words = (word for text in entry.redacted_paraphrases for word in iter_words(text))
        fields[DUPLICATES_FIELD] = public_texts[1:] + sorted(private_words)
        fields[PRIVATE_KEYS_FIELD] = sorted(
            compute_private_key(secret, text) for text in entry.private_paraphrases
        )
    return fields
