"""Numbers in a request that would end the engine or hang it, and that some endpoints let by."""

from typing import Any

from msgspec import msgpack
from vllm import SamplingParams
from vllm.exceptions import VLLMValidationError


def check_numbers(request: Any) -> None:
    params = request.sampling_params
    try:  # It goes to the engine in this form.
        msgpack.encode([params, request.priority], enc_hook=lambda _: None)
    except OverflowError:
        raise VLLMValidationError("The request has a whole number past 64 bits.") from None
    if params is not None and (params.seed or 0) >= 2**63:
        raise VLLMValidationError("seed must be below 2**63.")


def fit_into(params: SamplingParams, room: int) -> None:
    """Lowers `max_tokens` to the `room` that is left. The worker holds it in 32 bits."""
    params.max_tokens = min(params.max_tokens or room, room)
    if params.min_tokens > params.max_tokens:  # vLLM would never end such a request.
        raise VLLMValidationError(
            f"min_tokens is {params.min_tokens}, but there is room for only {room} more tokens."
        )
