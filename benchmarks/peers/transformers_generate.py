"""transformers' `generate`, on the same requests as the engine."""

import gc
import importlib.util


class Transformers:
    """
    Requests are sorted by output length and served `batch` at a time, so that few finished rows ride along.
    A lone request on a GPU gets the static cache, with which `generate` compiles its decode step.
    """

    kind = "engine"
    name = "transformers"
    samples = True
    model = None

    def __init__(self, device, axes, *, batch=64):
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM

        self.torch, self.where, self.batch = torch, device.name, batch
        on_cpu = device.capabilities.emulated
        dtype = torch.float32 if on_cpu else getattr(torch, axes.dtype)  # a CPU's fastest
        if axes.load_format == "dummy":
            with torch.device(device.name):
                model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(axes.model), dtype=dtype)
        else:
            model = AutoModelForCausalLM.from_pretrained(axes.model, dtype=dtype).to(device.name)
        self.model, self.vocab_size = model.eval(), model.config.vocab_size
        self.model.generation_config.eos_token_id = None
        static = (
            axes.requests == 1
            and not on_cpu
            and "conv" not in (getattr(model.config, "layer_types", None) or ())
        )
        self.settings = {"cache_implementation": "static"} if static else {}
        self.settings["do_sample"] = bool(axes.temperature)
        if axes.temperature:
            self.settings |= {"temperature": float(axes.temperature), "top_p": axes.top_p, "top_k": 0}

        warm_up = axes.draw(self.vocab_size, 0)
        for _ in range(2):
            self.serve(warm_up if static else [(prompt, 2) for prompt, _ in warm_up[:batch]])

    def serve(self, requests):
        torch, ordered = self.torch, sorted(requests, key=lambda request: request[1])
        for start in range(0, len(ordered), self.batch):
            prompts, outputs = zip(*ordered[start : start + self.batch], strict=True)
            longest = max(map(len, prompts))
            ids = [[0] * (longest - len(prompt)) + prompt for prompt in prompts]
            mask = [[0] * (longest - len(prompt)) + [1] * len(prompt) for prompt in prompts]
            tokens = self.model.generate(
                torch.tensor(ids, device=self.where),
                attention_mask=torch.tensor(mask, device=self.where),
                max_new_tokens=max(outputs),
                pad_token_id=0,
                **self.settings,
            ).cpu()
            if tokens.shape[1] != longest + max(outputs):
                raise RuntimeError(
                    f"generate stopped after {tokens.shape[1] - longest} of {max(outputs)} tokens"
                )
        return {}

    def __del__(self):
        """The engine that comes next needs the memory, which torch would keep."""
        if self.model is not None and self.where != "cpu":
            self.model = None
            self.torch.compiler.reset()
            gc.collect()
            self.torch.cuda.empty_cache()


PEERS = [Transformers] if all(map(importlib.util.find_spec, ("torch", "transformers"))) else []
