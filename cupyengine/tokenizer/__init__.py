"""Between text and tokens: the tokenizer, the chat template and the incremental detokenizer."""
