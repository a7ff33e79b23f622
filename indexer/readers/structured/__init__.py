"""Readers of records and messages: JSON, YAML, XML exports and mail."""
