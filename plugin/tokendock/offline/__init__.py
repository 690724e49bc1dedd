"""Offline batches: Dart prompts into tags, and MITRE translations."""

from tokendock.offline.backends.base import Sampling
from tokendock.offline.generate import TagGenerator
from tokendock.offline.results import TagResult
from tokendock.offline.translate import Translation, Translator

__all__ = ["Sampling", "TagGenerator", "TagResult", "Translation", "Translator"]
