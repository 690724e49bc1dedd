"""What offline generation asks of an engine."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tokendock.dart.options import DartOptions


@dataclass(frozen=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 100
    """0 keeps every token."""
    max_tokens: int = 128
    min_p: float = 0.0

    def __post_init__(self) -> None:
        for holds, message in [
            (0 <= self.temperature <= 2, "temperature must be from 0 to 2"),
            (0 < self.top_p <= 1, "top_p must be above 0 and at most 1"),
            (0 <= self.min_p <= 1, "min_p must be from 0 to 1"),
            (self.top_k >= 0, "top_k cannot be negative"),
            (self.max_tokens >= 1, "max_tokens must be at least 1"),
        ]:
            if not holds:
                raise ValueError(f"{message}.")


@dataclass(frozen=True)
class Job:
    prompt_ids: list[int]
    options: DartOptions
    seed: int


class Engine(Protocol):
    context: int
    """The most tokens in a prompt and its output together."""
    batch_size: int
    """How many jobs keep it busy."""

    def run(self, jobs: Sequence[Job], sampling: Sampling) -> Sequence[list[int] | str]:
        """Each job's new tokens, up to and including EOS, or why the job was refused."""
