"""What `LLM.get_tokenizer` returns."""

from collections.abc import Iterable, Sequence
from typing import Any

from cupyengine.tokenizer.chat_template import ChatTemplate
from cupyengine.tokenizer.messages import Message, conversations, is_batch
from cupyengine.tokenizer.tokenizer import Tokenizer

_NAMED = ("bos_token", "eos_token", "pad_token", "unk_token")


class Encoded(dict[str, Any]):
    """Read as `encoded["input_ids"]` or as `encoded.input_ids`."""

    @property
    def input_ids(self) -> Any:
        return self["input_ids"]


class PublicTokenizer:
    """The part of a transformers tokenizer that inference scripts use. It owns nothing."""

    def __init__(self, tokenizer: Tokenizer, template: ChatTemplate) -> None:
        self._tokenizer, self._template = tokenizer, template
        self.vocab_size: int = tokenizer.backend.get_vocab_size(with_added_tokens=False)
        self.all_special_ids = sorted(tokenizer.special_ids.values())
        named = tokenizer.settings.named_tokens
        self.bos_token, self.eos_token, self.pad_token, self.unk_token = map(named.get, _NAMED)
        self.bos_token_id, self.eos_token_id, self.pad_token_id, self.unk_token_id = map(
            tokenizer.named_id, _NAMED
        )

    def __len__(self) -> int:
        return self._tokenizer.size

    def __call__(self, text: str | Iterable[str], add_special_tokens: bool = True) -> Encoded:
        if isinstance(text, str):
            return Encoded(input_ids=self.encode(text, add_special_tokens))
        return Encoded(input_ids=[self.encode(each, add_special_tokens) for each in text])

    @property
    def chat_template(self) -> str | None:
        return self._template.source

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._tokenizer.encode(text, special_tokens=add_special_tokens)

    def decode(self, token_ids: int | Iterable[int], skip_special_tokens: bool = False) -> str:
        ids = list(map(int, token_ids)) if isinstance(token_ids, Iterable) else [int(token_ids)]
        return self._tokenizer.decode(ids, special_tokens=not skip_special_tokens)

    def batch_decode(self, sequences: Iterable[Any], skip_special_tokens: bool = False) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def tokenize(self, text: str) -> list[str]:
        return list(map(self._tokenizer.spelling, self.encode(text, add_special_tokens=False)))

    def get_vocab(self) -> dict[str, int]:
        return dict(self._tokenizer.backend.get_vocab())

    def convert_tokens_to_ids(self, tokens: str | Iterable[str]) -> Any:
        if not isinstance(tokens, str):
            return list(map(self.convert_tokens_to_ids, tokens))
        token = self._tokenizer.backend.token_to_id(tokens)
        return self.unk_token_id if token is None else token

    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> Any:
        if isinstance(ids, Iterable):
            return list(map(self.convert_ids_to_tokens, ids))
        return self._tokenizer.backend.id_to_token(int(ids))

    def apply_chat_template(
        self,
        conversation: Sequence[Message] | Sequence[Sequence[Message]],
        *,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        tokenize: bool = True,
        return_dict: bool = False,
        **variables: Any,
    ) -> Any:
        template = self._template.replaced_by(chat_template)
        variables["add_generation_prompt"] = add_generation_prompt
        prompts = [template.render(each, variables) for each in conversations(conversation)]
        rendered = prompts if is_batch(conversation) else prompts[0]
        if not tokenize:
            return rendered
        encoded = self(rendered, add_special_tokens=False)
        return encoded if return_dict else encoded.input_ids
