# Speculative decoding by prompt lookup, on a task that mostly copies its prompt. The two runs give the same
# text, and the second in far fewer steps.
model: HuggingFaceTB/SmolLM2-135M-Instruct
sampling: {temperature: 0, max_tokens: 128}
prompts:
  - messages:
      - role: user
        content: |-
          Repeat the paragraph below word for word, but change "Tuesday" to "Friday".

          The town library opens at nine on Tuesday and stays open until six. Readers may borrow up to ten books at a time, and keep them for three weeks. The reading room on the second floor has long oak tables, good lamps and a view of the river. Children have a corner of their own, where a volunteer reads stories aloud in the afternoon.
matrix:
  speculative_config: [null, {method: ngram, num_speculative_tokens: 4}]
