# A hybrid of gated convolution and attention: python -m cupyengine run lfm2
model: LiquidAI/LFM2-350M
max_model_len: 4096

conv: auto          # fused; try naive or reference
block_size: auto    # 64 for a hybrid, because each block also carries the convolutions' state

sampling: {temperature: 0, max_tokens: 48}
prompts:
  - messages: [{role: user, content: "In one sentence, what is a convolution?"}]
  - messages: [{role: user, content: "Name three rivers in Europe."}]
