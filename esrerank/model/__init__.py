"""The encoder, and the stored forms of a model and of its encodings."""
