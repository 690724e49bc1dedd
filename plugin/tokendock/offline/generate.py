"""Expands prompts into tags, on any engine."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from os import PathLike, fspath
from typing import Any

from tokendock.dart import DartOptions, DartPrompt, spelling
from tokendock.dart.groups import as_groups, expand, read_groups
from tokendock.dart.options import FIELDS
from tokendock.dart.prompts import PROMPT_FIELDS, build_prompt, joined
from tokendock.formats.config import read_config
from tokendock.formats.dart_files import is_instruct, read_rules
from tokendock.formats.files import HUB_OPTIONS, ModelFiles
from tokendock.offline.backends.base import Engine, Job, Sampling
from tokendock.offline.backends.server import ServerEngine
from tokendock.offline.fields import TAG_ROWS, listed
from tokendock.offline.results import TagResult
from tokendock.offline.seeds import MAX_SEED, derive, is_random, run_seed

logger = logging.getLogger(__name__)

REQUEST_FIELDS = (*PROMPT_FIELDS, *FIELDS, "seed")
MAX_VARIATIONS = 10_000
MAX_WARNINGS = 20
NO_KNOWN_TAG = "The model knows no tag of this prompt, so the new tags take no account of it."

Request = str | Mapping[str, Any]


@dataclass(frozen=True)
class Prepared:
    index: int
    prompt: DartPrompt
    options: DartOptions
    seed: int
    typed: str
    leading: list[str]


class TagGenerator:
    """Expands prompts into tags with a Dart model, under its rules.

    Args:
        model: A folder or a hub id. With a `server`, only its tokenizer's files are read.
        engine: vllm, transformers, or auto, which is vLLM where it has real kernels.
        sampling: The temperature and the like, for every request.
        server: The URL of `vllm serve`. Its API key is read from `VLLM_API_KEY`.
        groups: Lists of tags by name, or a file of them. Options may then use each as `@name`.
        most_results: How many will run at once, if that is few. vLLM then takes less memory.
        **options: For `vllm.LLM` or `from_pretrained`; `revision` and `cache_dir` suit both.
    """

    def __init__(
        self,
        model: str | PathLike[str],
        *,
        engine: str = "auto",
        sampling: Sampling | None = None,
        server: str | None = None,
        groups: Mapping[str, str | list[str]] | str | PathLike[str] | None = None,
        most_results: int | None = None,
        **options: Any,
    ) -> None:
        self._model = fspath(model)
        self._hub = {key: options[key] for key in HUB_OPTIONS if key in options}
        groups = groups or {}
        self._groups = as_groups(groups) if isinstance(groups, Mapping) else read_groups(groups)
        self.sampling = sampling or Sampling()
        self.engine: Engine
        if server is None:
            self.rules, self._instruct = self.tokenizer.rules, self.tokenizer.instruct
            self.engine_name = _choose_engine(engine)
            self.engine = self._start_engine(most_results, options)
        elif engine != "auto" or options.keys() - self._hub.keys():
            raise ValueError("A server has its own engine, so the engine's settings do not apply.")
        else:
            files = ModelFiles(model, **self._hub)
            self.rules = read_rules(files)
            self._instruct = is_instruct(files, read_config(files), self.rules.vocabulary)
            self.engine_name = "server"
            self.engine = ServerEngine(server, self._model, self.rules)
        self._warned: set[str] = set()
        self._warn_of_misses = lru_cache(64)(self._warn_of_misses)  # type: ignore[method-assign]

    @cached_property
    def tokenizer(self) -> Any:
        from tokendock.formats.api import load

        return load(self._model, "dart", **self._hub)

    def generate(
        self,
        requests: Request | Iterable[Request],
        *,
        n: int = 1,
        seed: int | None = None,
        **shared: Any,
    ) -> Iterator[TagResult]:
        """Yields `n` results for each request, in order, reading only a batch ahead.

        Args:
            requests: Each is pasted text or a row: prompt fields as `build_prompt` takes them,
                `DartOptions`' arguments and `seed`, under any name that a CSV's column may have.
                A row is a dict or a row of pandas, and a whole data frame will do too.
            n: The number of variations of each.
            seed: Makes the run repeatable. -1 is random.
            **shared: Fields for every request. `ban` and `one_of` add to a request's own, and the
                others give way to it.

        Raises:
            ValueError: A request cannot run. The message names the field.
        """
        seed, shared = run_seed(seed), _by_field(shared)
        rows = enumerate(TAG_ROWS.requests(requests))
        prepared = (self.prepare(index, fields, seed, shared) for index, fields in rows)
        while batch := list(islice(prepared, self.requests_per_batch(n))):
            for request, results in zip(batch, self.run(batch, n), strict=True):
                if isinstance(results, str):
                    raise ValueError(results)
                if request.prompt.is_unread:
                    logger.warning("Request %d: %s", request.index, NO_KNOWN_TAG)
                yield from results

    def check(self, shared: Mapping[str, Any]) -> None:
        """Raises ValueError for shared fields that no request could run with."""
        options = self.prepare(0, {}, 0, shared).options
        if isinstance(self.engine, ServerEngine):
            self.engine.check(options)

    def requests_per_batch(self, n: int) -> int:
        """How many requests of `n` variations fill one of the engine's batches."""
        if not 1 <= n <= MAX_VARIATIONS:
            raise ValueError(f"n must be from 1 to {MAX_VARIATIONS:,}.")
        return max(1, self.engine.batch_size // n)

    def prepare(
        self,
        index: int,
        fields: Mapping[str, Any],
        seed: int,
        shared: Mapping[str, Any],
        name: str | None = None,
    ) -> Prepared:
        """Checks the `fields` of request number `index` of a run, for `run`, or raises ValueError.

        `seed` and `shared` are the run's, as in `generate`. A caption's seed comes from its file's
        `name` and not from its place, so that adding a file changes no other's tags.
        """
        fields = _merge(shared, fields)
        own_seed = fields.pop("seed", None)
        if is_random(own_seed):
            own_seed = derive(seed, "request", index if name is None else name)
        elif type(own_seed) is not int or not 0 <= own_seed <= MAX_SEED:
            raise ValueError(f"seed must be a whole number from 0 to {MAX_SEED}, or -1.")
        options = DartOptions(**{name: fields.pop(name) for name in FIELDS if name in fields})
        prompt = build_prompt(self.rules, instruct=self._instruct, **fields)
        if len(prompt.token_ids) + self.sampling.max_tokens > self.engine.context:
            raise ValueError(
                f"The prompt's {len(prompt.token_ids)} tokens and max_tokens of "
                f"{self.sampling.max_tokens} are past the model's {self.engine.context}."
            )
        options = self._with_own_groups(options).banning(prompt.excluded)
        if not isinstance(self.engine, ServerEngine):  # It checks for itself, with its own groups.
            self.rules.states.for_request(options)
        self._warn_of_misses(options)
        typed = joined("general", fields.get("general"))
        return Prepared(index, prompt, options, own_seed, typed, _leading(fields, typed))

    def run(self, batch: Sequence[Prepared], n: int) -> Iterator[list[TagResult] | str]:
        """Yields the `n` results of each of `batch`, or why a server refused any one of them."""
        jobs = [
            Job(
                each.prompt.token_ids,
                each.options,
                derive(each.seed, "variation", variation) if variation else each.seed,
            )
            for each in batch
            for variation in range(n)
        ]
        size = self.engine.batch_size
        outputs = (
            output
            for first in range(0, len(jobs), size)
            for output in self.engine.run(jobs[first : first + size], self.sampling)
        )
        answers = zip(jobs, outputs, strict=True)
        for request in batch:
            results, refusal = [], None
            for variation, (job, output) in enumerate(islice(answers, n)):
                if isinstance(output, str):
                    refusal = output
                else:
                    results.append(self._result(request, variation, job.seed, output))
            yield results if refusal is None else refusal

    def _with_own_groups(self, options: DartOptions) -> DartOptions:
        def expanded(patterns: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(expand(patterns, self._groups))

        if not self._groups:
            return options
        return replace(
            options,
            ban=expanded(options.ban),
            allow=options.allow and expanded(options.allow),
            one_of=tuple(map(expanded, options.one_of)),
        )

    def _result(self, request: Prepared, variation: int, seed: int, output: list[int]) -> TagResult:
        rules = self.rules
        openers = {each.bos_token_id: rules.names[key] for key, each in rules.categories.items()}
        sections = {name: [*request.prompt.sections.get(name, ())] for name in rules.names.values()}
        section, generated = "general", []
        for id_ in output:
            section = openers.get(id_, section)
            if id_ not in rules.controls:
                generated.append(rules.vocabulary.tokens[id_])
                sections[section].append(generated[-1])
        finished = output[-1:] == [rules.vocabulary.eos]
        unknown = list(request.prompt.unknown)
        return TagResult(
            request.index,
            variation,
            seed,
            sections,
            generated,
            unknown,
            finished,
            request.typed,
            request.leading,
        )

    def _warn_of_misses(self, options: DartOptions) -> None:
        lists = [("ban", options.ban), ("allow", options.allow or ())]
        for field, patterns in [*lists, *(("one_of", group) for group in options.one_of)]:
            for pattern in patterns:
                if pattern in self.rules.spellings.exact or pattern in self._warned:
                    continue
                if len(self._warned) < MAX_WARNINGS and self._misses(pattern):
                    self._warned.add(pattern)
                    near = self.rules.spellings.suggestions(pattern)
                    logger.warning("%r in %s matches no tag.%s", pattern, field, near)

    def _misses(self, pattern: str) -> bool:
        is_servers_group = pattern.startswith("@") and isinstance(self.engine, ServerEngine)
        return not is_servers_group and self.rules.matches_nothing(pattern)

    def _start_engine(self, most_results: int | None, options: dict[str, Any]) -> Engine:
        if self.engine_name == "vllm":
            from tokendock.offline.backends.vllm import VllmEngine

            return VllmEngine(self._model, most_results, self.sampling.max_tokens, **options)
        from tokendock.offline.backends.transformers import start_engine

        return start_engine(self._model, self.tokenizer, **options)


def _leading(fields: Mapping[str, Any], typed: str) -> list[str]:
    def key(entry: str) -> str:
        return spelling.fold(spelling.unescape(spelling.without_emphasis(entry)))

    texts = (joined(name, fields.get(name)) for name in ("character", "copyright"))
    entries = [entry for text in texts for entry in spelling.split(text)]
    # The words count too, for a prompt that is written as Danbooru does.
    own = [*spelling.split(typed), *(word for word in typed.split() if "_" in word)]
    present = set(map(key, own)) if entries else set()
    return [entry for entry in entries if key(entry) not in present]


def _choose_engine(name: str) -> str:
    from tokendock.engines.vllm.installation import has_real_kernels

    if name not in ("auto", "vllm", "transformers"):
        raise ValueError(f"engine must be auto, vllm or transformers, not {name!r}.")
    return name if name != "auto" else "vllm" if has_real_kernels() else "transformers"


def _by_field(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Unlike a row, a call has no columns that are only passed along."""
    for key in keywords:
        if TAG_ROWS.field(key) not in REQUEST_FIELDS:
            raise ValueError(f"Unknown field {key!r}. They are {', '.join(REQUEST_FIELDS)}.")
    return {field: keywords[key] for key, field in TAG_ROWS.columns(keywords).items()}


def _merge(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in shared.items() if value is not None}
    if own.get("width") is not None:
        fields.pop("aspect_ratio", None)
    for name, value in own.items():
        if value is not None:
            adds = name in ("ban", "one_of") and name in fields
            fields[name] = [*listed(fields[name]), *listed(value)] if adds else value
    return fields
