# A small chat model, on a GPU if there is one: python -m cupyengine run quickstart
model: HuggingFaceTB/SmolLM2-135M-Instruct

sampling: {temperature: 0, max_tokens: 32}
prompts:
  - messages: [{role: user, content: "What is the capital of France?"}]
  - messages: [{role: user, content: "In one sentence, what is a GPU?"}]
  - Once upon a time
