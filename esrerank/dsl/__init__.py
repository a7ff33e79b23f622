"""Search requests and responses as immutable values. This package does no I/O."""
