"""Property-based checks of the kinds that see only integers: allocators, cache policies and drafters."""
