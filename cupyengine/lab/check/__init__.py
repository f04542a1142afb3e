"""The `check` command: variants and stand-alone CUDA files, each run in a process that may crash."""
