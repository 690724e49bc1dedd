"""Offline batches: prompts in, tags by section out."""

from tokendock.engines.sampling import Sampling
from tokendock.offline.generator import TagGenerator, TagResult

__all__ = ["Sampling", "TagGenerator", "TagResult"]
