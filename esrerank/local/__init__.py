"""A real OpenSearch on this machine, for the demo, the tests and trying things out."""
