# Choosing the next token: greedily, from the whole distribution, with top-p, and with every filter.
kind: sampler
matrix:
  - {batch: [1, 64], vocab: 128256, temperature: [0, 1]}
  - {batch: [1, 64], vocab: 128256, top_p: 0.9}
  - {batch: [1, 64], vocab: 128256, temperature: 0.8, top_k: 50, top_p: 0.9, penalties: true}
emulated:
  - {batch: 4, vocab: 49152, temperature: [0, 1]}
  - {batch: 4, vocab: 49152, temperature: 0.8, top_k: 50, top_p: 0.9, penalties: true}
