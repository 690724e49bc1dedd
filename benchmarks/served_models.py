"""A real vocabulary for each mode, under a one-layer model that lets the tokenizer show."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import torch
import transformers

import tokendock
from tests.engine import Server, serve
from tests.shared import shared_path
from tests.tokenizers.builders import edit_config, write_logos, write_real_mitre
from tests.tokenizers.real_models import copy_of

Start = AbstractContextManager[Server]
_PATCHED = """
import fastokens
import transformers

fastokens.patch_transformers()


class Patched(transformers.PreTrainedTokenizerFast):
    pass
"""


class ServedModel:
    def __init__(self, mode: str, home: Path) -> None:
        self.mode, (self.name, write) = mode, MODELS[mode]
        self._weights, self._files, self._converted = home / "weights", home / "own", home / "fast"
        self._files.mkdir()
        write(self._files)
        (self._files / "config.json").unlink(missing_ok=True)
        self.tokenizer = tokenizer = tokendock.load(self._files, mode)
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer.backend_tokenizer, eos_token=tokenizer.eos_token
        ).save_pretrained(self._converted)
        config = transformers.MistralConfig(
            vocab_size=len(tokenizer),
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=1,
            num_attention_heads=1,
            num_key_value_heads=1,
            sliding_window=64,
            max_position_embeddings=16_384,
            eos_token_id=tokenizer.eos_token_id,
        )
        torch.manual_seed(0)
        model = transformers.MistralForCausalLM(config)
        # Ids that no file names could crash a model's own class, and real models never give them.
        model.lm_head.weight.data[[*tokenizer.special_ids]] = 0
        model.save_pretrained(self._weights)

    def ours(self) -> Start:
        return self._serve(self._files, "--tokenizer-mode", self.mode)

    def own_class(self) -> Start:
        return self._serve(self._files, "--trust-remote-code")

    def stock(self) -> Start:
        """transformers' fast tokenizer, on the vocabulary converted to a `tokenizer.json`."""
        return self._serve(self._converted)

    def stock_with_fastokens(self) -> Start:
        """The patch of VLLM_USE_FASTOKENS, which itself wants a later fastokens than ours."""
        folder = shutil.copytree(self._converted, self._converted.with_name("fastokens"))
        (folder / "patched.py").write_text(_PATCHED)
        edit_config(
            folder, auto_map={"AutoTokenizer": [None, "patched.Patched"]}, tokenizer_class="Patched"
        )
        return self._serve(folder, "--trust-remote-code")

    def without_tokenizer(self) -> Start:
        return self._serve(self._converted, "--skip-tokenizer-init")

    def _serve(self, tokenizer: Path, *flags: str) -> Start:
        # The portable platform's attention is quickest in short chunks.
        chunks = "--max-num-batched-tokens=512"
        return serve(self._weights, "--tokenizer", tokenizer, chunks, *flags)


def _write_logos(folder: Path) -> None:
    write_logos(folder, "cl100k_base")
    shutil.copyfile(shared_path("upstream/tokenization_logos.py"), folder / "tokenization_logos.py")
    classes = {"AutoTokenizer": ["tokenization_logos.LogosTokenizer", None]}
    edit_config(folder, tokenizer_class="LogosTokenizer", auto_map=classes)


def _write_kimi(folder: Path) -> None:
    """The one revision of K2's class that runs on transformers 5, with stand-in ranks."""
    for path in shared_path("assets/real-tokenizers/kimi-k2").glob("*.*"):
        shutil.copyfile(path, folder / path.name)


def write_dart_tokenizer(folder: Path) -> None:
    for path in shared_path("assets/dart/v2-sft").glob("tokenizer*"):
        shutil.copyfile(path, folder / path.name)


MODELS: dict[str, tuple[str, Callable[[Path], object]]] = {
    "dart": ("Dart v2", write_dart_tokenizer),
    "mitre": ("MITRE", write_real_mitre),
    "logos": ("Logos", _write_logos),
    "tiktoken": ("Kimi K2", _write_kimi),
    "sentencepiece": ("ChatGLM3", lambda folder: copy_of("chatglm3", folder)),
}
