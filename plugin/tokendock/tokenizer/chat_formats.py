"""How messages become a prompt: by a template, or as a model's class does it in code."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from tokendock.tokenizer.rendered import SegmentedChat

Options = dict[str, Any]


def with_sorted_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: with_sorted_keys(value[key]) for key in sorted(value)}
    return list(map(with_sorted_keys, value)) if isinstance(value, list) else value


class ChatFormat:
    """A Jinja template, as transformers renders it."""

    uses_template = True
    adds_generation_prompt = False
    """The default of `add_generation_prompt`."""

    def prepare(self, options: Options) -> Options:
        """Adds all that is made of the options, so that typed tokens are looked for there too."""
        return options

    def render(self, tokenizer: Any, messages: Any, options: Options) -> str | SegmentedChat:
        return PreTrainedTokenizerBase.apply_chat_template(
            tokenizer, messages, tokenize=False, **options
        )


class SortedTools(ChatFormat):
    def prepare(self, options: Options) -> Options:
        return options | {"tools": with_sorted_keys(options.get("tools"))}
