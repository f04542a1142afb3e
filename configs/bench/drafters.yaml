# Drafters in the real engine with no model, on answers that copy their prompt with a share of edits.
# The times are the host's, and real on any machine.
kind: drafter
matrix:
  prompt: [512, 8192]
  output: 128
  edits: [0.02, 0.2]
