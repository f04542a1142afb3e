"""Real models that a mirror of the hub may lack. GPT-2 is not among them, so a download is always tested."""

import functools

import pytest

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

needs_model = pytest.mark.hub_model
needs_smollm2 = needs_model(SMOLLM2)


@functools.cache
def refusal(name):
    """Only the hub's own "forbidden" or "not found" is one. Any other failure is left to fail the test."""
    import huggingface_hub as hub

    if isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str):
        return None
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "model.safetensors"))
    except hub.errors.HfHubHTTPError as error:
        if error.response.status_code not in (403, 404):
            raise
        return f"the hub answers {error.response.status_code} for the weights of {name}"
    return None
