"""A logits processor with which a random model gives the reply that a request asks for.

It only adds a bias, after the grammar's mask. So a token that the grammar forbids is never given.
"""

from vllm.v1.worker.gpu.sample.logits_processor import LogitsProcessor


class Scripted(LogitsProcessor):
    def __init__(self, vllm_config, req_states):
        self._requests, self._replies = req_states, {}

    def add_request(self, req_idx, sampling_params):
        self._replies[req_idx] = (sampling_params.extra_args or {}).get("reply", [])
        return True

    def apply(self, logits, ctx):
        for row, slot in enumerate(ctx.idx_mapping_np):
            place = int(self._requests.total_len.gpu[slot]) - self._requests.prompt_len.np[slot]
            if 0 <= place < len(reply := self._replies.get(slot, [])):
                logits[row, reply[place]] += 1000
        return logits
