"""A config as commands read it: its prompts or workload, the batch jobs, and the output files."""
