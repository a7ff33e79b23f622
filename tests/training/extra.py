"""Marks and vocabulary shared by the tests that need the [train] extra."""

import importlib.util

import pytest

HAS_TRAIN_EXTRA = bool(importlib.util.find_spec("keras"))
requires_train_extra = pytest.mark.skipif(
    not HAS_TRAIN_EXTRA, reason="the [train] extra is not installed"
)
ignore_library_warnings = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning"
)

NOUNS = "card parcel password invoice phone ticket key dog bag coat book lamp chair cake".split()
VERBS = "find return change print cancel replace order send hide wash".split()
