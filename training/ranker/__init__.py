"""Fit a model's ranker, confidence and reach. This needs only NumPy and an engine."""
