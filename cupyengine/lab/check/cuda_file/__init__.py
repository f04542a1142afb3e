"""Checks a stand-alone `.cu` file, by its `main()` or by its `solve()`."""
