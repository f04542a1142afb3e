"""llama.cpp on the processor's cores, with the same weights and requests as the CPU device."""

import hashlib
import importlib.util
import tempfile
from pathlib import Path

import numpy as np

from cupyengine import LLM, SamplingParams
from cupyengine.lab.bench.kinds.base import NotApplicable
from cupyengine.lab.compare import Mismatch
from cupyengine.models.loading.folder import find_model, weight_files
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.tensor_file import stored_tensors
from cupyengine.models.rotations import RopeSettings
from cupyengine.paths import cache_dir

CHECKED_TOKENS = 32
MOST_ERROR = 0.15  # in the mean log-probability. On SmolLM2, rounding to bfloat16 gives a third of this
LAYER_TENSORS = {
    "attn_norm": "input_layernorm",
    "attn_q": "self_attn.q_proj",
    "attn_k": "self_attn.k_proj",
    "attn_v": "self_attn.v_proj",
    "attn_output": "self_attn.o_proj",
    "ffn_norm": "post_attention_layernorm",
    "ffn_gate": "mlp.gate_proj",
    "ffn_up": "mlp.up_proj",
    "ffn_down": "mlp.down_proj",
}


class LlamaCpp:
    """
    One request, greedily, on as many threads as the CPU device has. Its context is emptied for each request,
    and no round repeats a prompt, so neither side gains from a prefix cache.
    """

    kind = "engine"
    name = "llama_cpp"

    def __init__(self, device, axes, *, flash_attn=True):
        if device.capabilities.cupy:
            raise NotApplicable("it is a peer of the CPU device")
        if axes.load_format == "dummy" or axes.requests > 1:
            raise NotApplicable("it is timed on a real checkpoint, with one request")
        from llama_cpp import Llama

        dtype = device.capabilities.default_dtype if axes.dtype == "auto" else np.dtype(axes.dtype)
        self.model = Llama(
            str(as_gguf(find_model(axes.model, weights=True), dtype)),
            n_ctx=max(axes.longest, CHECKED_TOKENS),
            n_threads=device.threads,
            n_threads_batch=device.threads,
            flash_attn=flash_attn,
            verbose=False,
        )
        self.vocab_size = self.model.n_vocab()
        self.check(axes.model, dtype)
        self.serve([(prompt, min(output, 2)) for prompt, output in axes.draw(self.vocab_size, 0)])

    def serve(self, requests):
        for prompt, output in requests:
            self.model.reset()
            tokens = prompt
            for _ in range(output):
                tokens = [int(self.logits_after(tokens).argmax())]
        return {}

    def logits_after(self, tokens):
        from llama_cpp import llama_get_logits_ith

        self.model.eval(tokens)
        return np.ctypeslib.as_array(llama_get_logits_ith(self.model.ctx, -1), (self.vocab_size,))

    def check(self, model, dtype):
        """It must give a prompt the log-probabilities that the engine does, or it runs another model."""
        prompt = np.random.default_rng(0).integers(self.vocab_size, size=CHECKED_TOKENS).tolist()
        engine = LLM(model, device="cpu", dtype=dtype.name, max_model_len=CHECKED_TOKENS + 1, max_num_seqs=1)
        (scored,) = engine.generate([prompt], SamplingParams(max_tokens=1, prompt_logprobs=0))
        errors = []
        for before, token, ours in zip(prompt, prompt[1:], scored.prompt_logprobs[1:], strict=False):
            logits = self.logits_after([before]).astype(np.float64)
            errors.append(abs(logits[token] - np.logaddexp.reduce(logits) - ours[token].logprob))
        if not (error := np.mean(errors)) <= MOST_ERROR:
            raise Mismatch(f"its log-probabilities differ from the engine's by {error:.2f} on average")


def as_gguf(folder, dtype):
    """The checkpoint in llama.cpp's format, which is written once and kept in the cache folder."""
    files = [folder / name for name in weight_files(folder)]
    stamps = [(file.resolve(), file.stat().st_mtime_ns) for file in (*files, folder / "config.json")]
    key = hashlib.sha256(repr((stamps, dtype.name)).encode() + Path(__file__).read_bytes()).hexdigest()
    path = cache_dir() / f"{key[:32]}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            tensors = {name: tensor for file in files for name, tensor in stored_tensors(file).items()}
            write_gguf(Path(scratch, path.name), ModelConfig(folder), tensors, dtype)
            Path(scratch, path.name).replace(path)
    return path


def write_gguf(path, config, tensors, dtype):
    """With no tokenizer, since the suites deal in token ids."""
    import gguf

    if config.get("model_type") != "llama" or any(name.endswith(".bias") for name in tensors):
        raise NotApplicable("only Llama's architecture, with no biases, is converted to GGUF")
    rope = RopeSettings(config)
    if rope.kind not in ("default", "llama3"):
        raise NotApplicable(f"RoPE of type {rope.kind} is not converted to GGUF")
    hidden, heads = config.size("hidden_size"), config.size("num_attention_heads")
    layers, head_dim = config.size("num_hidden_layers"), config.size("head_dim", hidden // heads)
    writer = gguf.GGUFWriter(path, "llama", use_temp_file=True)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.size("vocab_size"))
    writer.add_context_length(config.size("max_position_embeddings"))
    writer.add_embedding_length(hidden)
    writer.add_block_count(layers)
    writer.add_feed_forward_length(config.size("intermediate_size"))
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.size("num_key_value_heads", heads))
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_rope_dimension_count(head_dim)
    writer.add_rope_freq_base(rope.number("rope_theta"))
    writer.add_layer_norm_rms_eps(config.number("rms_norm_eps", 1e-6))
    if rope.kind == "llama3":  # as what each frequency is divided by
        cosines, sines = np.split(rope.table(head_dim, 2)[1], 2)
        plain = rope.number("rope_theta") ** -(np.arange(0, head_dim, 2) / head_dim)
        writer.add_tensor("rope_freqs.weight", (plain / np.arctan2(sines, cosines)).astype(np.float32))

    names = {"token_embd": "model.embed_tokens", "output_norm": "model.norm"}
    if not config.flag("tie_word_embeddings", False):
        names["output"] = "lm_head"
    for layer in range(layers):
        names |= {f"blk.{layer}.{new}": f"model.layers.{layer}.{old}" for new, old in LAYER_TENSORS.items()}
    types = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}
    for new, old in names.items():
        tensor = tensors[f"{old}.weight"].read().astype(dtype)
        if new.endswith(("attn_q", "attn_k")):  # llama.cpp rotates neighbours, and not a head's two halves
            tensor = tensor.reshape(-1, 2, head_dim // 2, hidden).swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 1:
            tensor = tensor.astype(np.float32)
        stored = gguf.GGMLQuantizationType[types[tensor.dtype.name]]
        writer.add_tensor(f"{new}.weight", tensor.view(np.uint8), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


PEERS = [LlamaCpp] if all(map(importlib.util.find_spec, ("llama_cpp", "gguf"))) else []
