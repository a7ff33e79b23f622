"""Measure search quality on held-out duplicates, through the same code that the proxy runs."""
