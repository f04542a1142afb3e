# Eviction alone: prompts only, one at a time. Download the trace from github.com/kvcache-ai/Mooncake, then:
# python -m cupyengine simulate simulate/mooncake --set workload.trace=conversation_trace.jsonl
allocator: radix
block_size: 512
max_num_seqs: 1
max_model_len: 131072

sampling: {max_tokens: 1}
workload: {trace: conversation_trace.jsonl}

matrix:
  num_blocks: [2000, 10000, 200000]
  allocator.eviction: [lru, reuse]
