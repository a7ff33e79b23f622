"""HTTP to the engine, or to a proxy: messages, the connection, the relay and our own searches."""
