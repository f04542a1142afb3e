# Allocators under the real scheduler, with no model. The times are the host's, and real on any machine.
kind: allocator
baseline: paged
matrix:
  requests: 100
  prompt: 16-512
  output: 16-128
  shared: [0, 1024]
  prefixes: 8
  num_blocks: 2048
