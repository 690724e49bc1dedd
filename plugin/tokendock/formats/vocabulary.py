"""Finds a model's vocabulary file, and gives its added tokens their ids."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePath

from tokenizers import AddedToken, Tokenizer

from tokendock.errors import LoadError
from tokendock.formats.config import (
    CONFIG_FILE,
    SAVED_CLASSES,
    TokenId,
    TokenizerConfig,
    read_model_config,
)
from tokendock.formats.files import ModelFiles
from tokendock.tokenizer.codec import Codec, special
from tokendock.tokenizer.framing import Frame

ADDED_FILE = "added_tokens.json"
BACKEND_FILE = "tokenizer.json"


def read_backend(files: ModelFiles) -> Tokenizer:
    text = files.read_text(BACKEND_FILE)
    try:
        return Tokenizer.from_str(text)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        problem = f"not a valid tokenizer file, or truncated: {error}."
        raise files.error(BACKEND_FILE, problem) from error


def add_to_backend(files: ModelFiles, backend: Tokenizer, added: Mapping[int, AddedToken]) -> None:
    """Gives `backend` those of `added` that it lacks. Their ids must be the ones that it picks."""
    known = backend.get_added_tokens_decoder()
    for token_id, token in sorted(added.items()):
        if token_id not in known or token.special > known[token_id].special:
            backend.add_tokens([token])
        if (own_id := backend.token_to_id(token.content)) != token_id:
            both = f"{token_id} here, but {own_id} by {BACKEND_FILE}"
            raise files.error(CONFIG_FILE, f"{token.content!r} has the id {both}.")


def stock_serves(files: ModelFiles, config: TokenizerConfig) -> bool:
    """Whether the model has a `tokenizer.json`, and asks neither for its own code nor for ours."""
    is_ours = config.tokenizer_class in SAVED_CLASSES
    return BACKEND_FILE in files and not is_ours and not config.remote_classes()


def the_vocabulary(
    files: ModelFiles,
    config: TokenizerConfig,
    kind: str,
    is_one: Callable[[ModelFiles, str], bool],
) -> str:
    """The name of the one file of this `kind`, which `vocab_file` can also give."""
    # Saved configs often hold a path on the machine that wrote them.
    named = PurePath(config.vocab_file or "").name
    candidates = [named] if named and named in files else files.possible_vocabularies()
    found = [name for name in candidates if is_one(files, name)]
    if len(found) > 1:
        choice = f'Set "vocab_file" to one of {", ".join(found)}.'
        raise files.error(CONFIG_FILE, f"more than one file is a {kind}. {choice}")
    if found:
        return found[0]
    for name in candidates:
        if name == named or name.endswith((".model", ".tiktoken", ".spm")):
            files.read_bytes(name)  # An empty file and a Git LFS pointer have their own messages.
            raise files.error(name, f"not a {kind}, or damaged.")
    raise LoadError(f"{files.source}: no file in it is a {kind}.")


def declared_tokens(files: ModelFiles, config: TokenizerConfig) -> dict[int, AddedToken]:
    """The added tokens to which the model's files give ids."""
    declared = {token_id: special(name) for name, token_id in config.special_tokens.items()}
    if ADDED_FILE in files:
        names = files.read_as(ADDED_FILE, dict[str, TokenId])
        declared |= {i: AddedToken(name, normalized=False) for name, i in names.items() if name}
    declared |= {token_id: token.added() for token_id, token in config.added_tokens_decoder.items()}
    ids: dict[str, int] = {}
    for token_id, token in declared.items():
        if ids.setdefault(token.content, token_id) != token_id:
            both = f"{ids[token.content]} and {token_id}"
            raise files.error(CONFIG_FILE, f"{token.content!r} has two ids, {both}.")
    return declared


def with_appended(
    config: TokenizerConfig, added: dict[int, AddedToken], vocab: Mapping[str, int], first_id: int
) -> dict[int, AddedToken]:
    """`added`, and those of `appended_tokens` whose name and id it leaves free."""
    taken = {token.content for token in added.values()}
    numbered = enumerate(config.appended_tokens, first_id)
    names = {token_id: name.replace("{id}", str(token_id)) for token_id, name in numbered}
    free = {
        i: special(name) for i, name in names.items() if name not in taken and name not in vocab
    }
    return free | added


def with_specials(
    files: ModelFiles,
    config: TokenizerConfig,
    added: dict[int, AddedToken],
    vocab: Mapping[str, int],
    others: Iterable[str] = (),
) -> dict[int, AddedToken]:
    """Makes each token that the config names special, and `others` too.

    Each needs an id already, since a guessed one would be wrong.
    """
    added = dict(added)
    ids = {token.content: token_id for token_id, token in added.items()}
    named = config.named_specials()
    framing = [*config.prefix_tokens, *config.suffix_tokens]
    framing += [name for names in config.pair_tokens or () for name in names]
    appended = [name for name in config.appended_tokens if name in ids]
    for name in dict.fromkeys([*named, *framing, *appended, *others]):
        if name in ids:
            added[ids[name]].special = True
        elif name in vocab and vocab[name] not in added:
            added[vocab[name]] = named[name].added() if name in named else special(name)
            added[vocab[name]].special = True
        else:
            raise files.error(
                CONFIG_FILE,
                f"the special token {name!r} has no id. Give it one in added_tokens_decoder.",
            )
    return added


def frame_of_config(config: TokenizerConfig, codec: Codec) -> Frame | None:
    if not (config.prefix_tokens or config.suffix_tokens or config.pair_tokens):
        return None
    roles = config.roles()

    def listed_or_role(listed: list[str], role: str) -> list[str]:
        is_wanted = getattr(config, f"add_{role}") and role in roles
        return listed or ([roles[role]] if is_wanted else [])

    prefix = listed_or_role(config.prefix_tokens, "bos_token")
    suffix = listed_or_role(config.suffix_tokens, "eos_token")
    before, after, *pair = (
        [(name, codec.added_vocab[name]) for name in names]
        for names in (prefix, suffix, *(config.pair_tokens or ([], suffix)))
    )
    return Frame.around(before, after, pair)


def stop_ids_of_config(files: ModelFiles, config: TokenizerConfig, codec: Codec) -> list[int]:
    if missing := [name for name in config.stop_tokens if name not in codec.added_vocab]:
        raise files.error(CONFIG_FILE, f"the stop token {missing[0]!r} is not an added token.")
    return [codec.added_vocab[name] for name in config.stop_tokens]


def check_width(files: ModelFiles, name: str, highest_plain_id: int) -> None:
    """The model cannot read an id past its embeddings, so no plain text may give one."""
    width = read_model_config(files, "config.json").width
    if width is not None and highest_plain_id >= width:
        raise files.error(
            name,
            f"its ids reach {highest_plain_id:,}, but config.json has a vocab_size of {width:,}. "
            "The tokenizer is not this model's.",
        )
