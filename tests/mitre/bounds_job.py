"""Watches the side pass and the beam search of an engine, in a process of its own."""

import random
import sys
from pathlib import Path

from tests.engine import has_gpu
from tests.mitre import builders
from tests.mitre.reference import EOS
from tokendock.engines.vllm.mitre import registers
from tokendock.offline.backends.mitre import MitreEngine

MOST_ROWS = 300


def watched_passes():
    """Gives a list that gets the sources of each side pass."""
    seen, unwatched = [], registers.register_states

    def register_states(decoder, sources, *others):
        seen.append(sources)
        return unwatched(decoder, sources, *others)

    registers.register_states, registers.MOST_ROWS = register_states, MOST_ROWS
    return seen


def profile_as_a_gpu_does():
    import vllm  # noqa: F401  It must choose its platform first.

    from tokendock.portable_cpu.worker import PortableWorker

    unprofiled = PortableWorker.determine_available_memory

    def determine_available_memory(self):
        self.model_runner.profile_run()
        return unprofiled(self)

    PortableWorker.determine_available_memory = determine_available_memory


def rows_of(sources):
    return 2 * sum(map(len, sources))


def check_side_pass(llm, seen, sources, reference):
    from vllm import SamplingParams

    assert max(map(rows_of, seen)) > MOST_ROWS - 2 * 48, "The memory profile saw no full pass."
    seen.clear()
    llm.generate({"prompt_token_ids": max(sources, key=len)}, SamplingParams(n=32, max_tokens=2))
    assert len(seen) <= 2 and {len(each) for each in seen} == {1}

    twice = sources * 2
    params = SamplingParams(temperature=0, max_tokens=6, ignore_eos=True)
    found = llm.generate([{"prompt_token_ids": source} for source in twice], params)
    expected = [ids for ids, _ in reference.greedy(twice, 6)]
    assert [list(each.outputs[0].token_ids) for each in found] == expected
    assert max(map(rows_of, seen)) <= MOST_ROWS < rows_of(sources)


def check_beams(llm, sources, reference):
    steps = [48, 48, 48, 7, 1, 20] * (len(sources) // 6)
    for beam in (2, 5):
        pairs = zip(sources, steps, strict=True)
        expected = [reference.beams(each, beam, most, ends=True)[0][0] for each, most in pairs]
        assert {ids[-1] == EOS for ids in expected} == {True, False}
        # A slot has 1,536 bytes. The smaller caches make searches start again, or run alone.
        for slots in (10**6, 400, 120, 1):
            [found] = llm.collective_rpc("mitre_beams", args=(sources, steps, beam, 1536 * slots))
            assert found == expected, (beam, slots)


def main(model):
    seen, reference, rng = watched_passes(), builders.reference_of(Path(model)), random.Random(0)
    size = len(reference.table)
    sources = [
        [size - rng.randint(1, 24), *rng.choices(range(4, size - 24), k=length), EOS]
        for length in (1, 1, 2, 2, 3, 3, 4, 5, 9, 14, 15, 20, 21, 30, 33, 40, 45, 46)
    ]
    if not has_gpu():
        profile_as_a_gpu_does()
    llm = MitreEngine(model, block_size=16, max_num_batched_tokens=512, max_num_seqs=64).llm
    check_side_pass(llm, seen, sources, reference)
    check_beams(llm, sources, reference)


if __name__ == "__main__":
    main(*sys.argv[1:])
