# The host's share of a decode step: the real step, with the graph's replay left out.
kind: host_step
matrix:
  batch: [1, 256]
  context: [500, 5000]
