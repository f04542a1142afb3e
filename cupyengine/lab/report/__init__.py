"""One page of tables and plots from saved benchmark runs and `--stats` files."""
