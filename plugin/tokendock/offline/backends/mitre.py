"""Offline translation with vLLM: sources in, targets out, as ids."""

from collections.abc import Sequence
from typing import Any

from tokendock.engines.vllm.mitre.config import room_for_target
from tokendock.offline.backends.vllm import start_llm

_USUAL_TOKENS = 64  # Of a sentence and its translation together.
_WORKER = "tokendock.engines.vllm.mitre.beams.Worker"


class MitreEngine:
    batch_size = 1024

    def __init__(self, model: str, most_sentences: int | None = None, **options: Any) -> None:
        """`options` go to `vllm.LLM`."""
        sentences = most_sentences or self.batch_size
        self.llm = start_llm(
            model, "mitre", sentences, _USUAL_TOKENS, worker_extension_cls=_WORKER, **options
        )
        self.positions = room_for_target(self.llm.model_config)

    def run(self, sources: Sequence[list[int]], beam: int) -> list[list[int]]:
        """Each source's target. It ends in EOS unless the positions ran out."""
        from vllm import SamplingParams

        if beam > 1:
            return self.search(sources, [self.positions] * len(sources), beam)
        params = SamplingParams(temperature=0, max_tokens=self.positions, detokenize=False)
        results = self.llm.generate(
            [{"prompt_token_ids": ids} for ids in sources], params, use_tqdm=False
        )
        return [list(result.outputs[0].token_ids) for result in results]

    def search(self, sources: Sequence[list[int]], steps: list[int], beam: int) -> list[list[int]]:
        """A beam search, in which each source's target has at most its `steps` tokens."""
        # Workers that share the model must make the same batches.
        spare = min(self.llm.collective_rpc("mitre_spare_bytes"))
        return self.llm.collective_rpc("mitre_beams", args=(list(sources), steps, beam, spare))[0]
