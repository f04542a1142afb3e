"""How a time is taken: interleaved rounds, cold caches, and the device's ceilings."""
