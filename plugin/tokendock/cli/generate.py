"""`tokendock generate`"""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tokendock.cli.arguments import Allow, Ban, MaxTags, MinTags, Model, OneOf, Revision
from tokendock.cli.batches import run_command
from tokendock.cli.files import (
    Field,
    Input,
    InputFormat,
    Output,
    OutputFormat,
    Overwrite,
    Quotes,
    Resume,
)

_RATINGS = "sfw (default), general, sensitive, nsfw, questionable or explicit."
_LENGTHS = "very_short, short, medium, long (default) or very_long. v3 adds too_short and too_long."
_RATIOS = (
    "ultra_wide, wide, square, tall (default) or ultra_tall. In place of the ultra ones, v3 has "
    "too_wide, wide_wallpaper, tall_wallpaper and too_tall."
)
_DTYPE = "The type of the weights. By default, float32 under transformers, and vLLM's own choice."
_SERVER = "The URL of a running vllm serve, to use in place of a local engine. Reads VLLM_API_KEY."


class Engine(StrEnum):
    auto = "auto"
    vllm = "vllm"
    transformers = "transformers"


class DType(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    float16 = "float16"


def generate(
    model: Model,
    prompts: Annotated[list[str] | None, Argument(help="Without any, --input or stdin.")] = None,
    source: Input = None,
    output: Output = None,
    input_format: InputFormat = None,
    output_format: OutputFormat = None,
    field: Field = None,
    quotes: Quotes = None,
    n: Annotated[int, Option("-n", min=1, help="Variations of each prompt.")] = 1,
    seed: Annotated[int | None, Option(help="Makes the run repeatable. -1 is random.")] = None,
    escape: Annotated[bool, Option("--escape", help="Escape the added tags' brackets.")] = False,
    new_only: Annotated[bool, Option("--new-only", help="Give the new tags alone.")] = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    rating: Annotated[str | None, Option(help=_RATINGS)] = None,
    copyright: Annotated[str | None, Option(help="Series for every prompt: vocaloid.")] = None,
    character: Annotated[str | None, Option(help="Characters for every prompt.")] = None,
    length: Annotated[str | None, Option(help=_LENGTHS)] = None,
    aspect_ratio: Annotated[str | None, Option(help=_RATIOS)] = None,
    identity: Annotated[str | None, Option(help="none (default), lax or strict.")] = None,
    ban: Ban = None,
    ban_file: Annotated[list[Path] | None, Option(help="More to ban, by line or comma.")] = None,
    allow: Allow = None,
    one_of: OneOf = None,
    groups: Annotated[Path | None, Option(help='A file of name = "tag, tag", for @name.')] = None,
    min_tags: MinTags = None,
    max_tags: MaxTags = None,
    temperature: Annotated[float, Option(help="0 to 2. 0 takes the likeliest tag.")] = 1.0,
    top_p: Annotated[float, Option(help="Above 0, up to 1, which keeps every token.")] = 1.0,
    min_p: Annotated[float, Option(help="0 to 1: the least share of the best chance.")] = 0.0,
    top_k: Annotated[int, Option(help="0 keeps every token.")] = 100,
    max_tokens: Annotated[int, Option(help="The most new tokens.")] = 128,
    server: Annotated[str | None, Option(help=_SERVER)] = None,
    engine: Annotated[Engine, Option(help="auto is vLLM where it has real kernels.")] = Engine.auto,
    dtype: Annotated[DType | None, Option(help=_DTYPE)] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Results between two writes.")] = None,
    revision: Revision = None,
) -> None:
    """Expand prompts into tags with a Dart model.

    A row of a table or of JSON may set its own fields and options. The exit status is 1 if some
    rows were bad, and 2 if the run could not start.
    """
    from tokendock.dart.groups import installed_file, read_groups
    from tokendock.dart.tag_lists import read_list
    from tokendock.offline import Sampling, TagGenerator
    from tokendock.offline.backends.memory import MOST_SEQUENCES
    from tokendock.offline.fields import TAG_ROWS
    from tokendock.offline.files import Files
    from tokendock.offline.run import Run
    from tokendock.offline.tasks import TagTask

    shared: dict[str, Any] = {
        "rating": rating,
        "copyright": copyright,
        "character": character,
        "length": length,
        "aspect_ratio": aspect_ratio,
        "identity": identity,
        "min_tags": min_tags,
        "max_tags": max_tags,
        "ban": [*(ban or ()), *(entry for path in ban_file or () for entry in read_list(path))]
        or None,
        "allow": allow or None,
        "one_of": one_of or None,
    }
    sampling = Sampling(temperature, top_p, top_k, max_tokens, min_p)
    settings: dict[str, Any] = {
        "model": model,
        "revision": revision,
        "n": n,
        "escape": escape,
        "new_only": new_only,
        "dtype": dtype.value if dtype else None,
    }
    engine_options = {"dtype": dtype.value} if dtype else {}
    own_groups = read_groups(groups) if groups else None  # Read once: it may be a pipe.
    settings |= {"is_served": server is not None, "groups": own_groups}
    settings |= {"engine": engine.value, "batch_size": batch_size, **shared, **vars(sampling)}

    other_inputs = tuple(filter(None, [*(ban_file or ()), groups, installed_file()]))
    files = Files(
        prompts or [],
        source,
        input_format,
        quotes,
        output,
        output_format,
        resume,
        overwrite,
        other_inputs,
    )
    is_plain = files.output_kind == "text"

    def start(run: Run) -> TagTask:
        most = batch_size or MOST_SEQUENCES
        results = min(most, n * len(run.next_rows(most)))
        generator = TagGenerator(
            model,
            engine=engine.value,
            sampling=sampling,
            server=server,
            groups=own_groups,
            most_results=results or 1,
            revision=revision,
            **engine_options,
        )
        generator.engine.batch_size = batch_size or generator.engine.batch_size
        return TagTask(
            generator,
            shared,
            n=n,
            seed=run.seed,
            escape=escape,
            new_only=new_only,
            is_plain=is_plain,
            one_line=is_plain and not files.output_folder,
        )

    run_command(files, replace(TAG_ROWS, chosen=field), start, settings, seed)
