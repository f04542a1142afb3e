"""Per operation: its contract and its NumPy reference. `cases/` has what each is checked on."""
