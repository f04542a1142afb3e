"""Thin layers over the engine, each in an optional extra: an HTTP server, and replicas on Ray."""
