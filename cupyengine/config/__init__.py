"""The engine's options and the sampling parameters, with the schema that validates them."""
