"""The mask, written plainly from its description. It shares no logic with the product."""

import re

from tokendock.dart import DartOptions

V2_FIELDS = ("<|rating:", "<|aspect_ratio:", "<|length:")


def matching(patterns, tokens):
    """Patterns must be spelt as the tags are."""
    regexes = [re.compile(".*".join(map(re.escape, each.split("*")))) for each in patterns]
    return {id_ for id_, token in enumerate(tokens) if any(r.fullmatch(token) for r in regexes)}


def allowed(rules, history, options=None, prompt_length=None, width=None):
    """The set of ids that may follow `history`."""
    file, vocabulary = rules.file, rules.vocabulary
    tokens, categories = vocabulary.tokens, file.categories
    options = options or DartOptions()
    prompt_length = len(history) if prompt_length is None else prompt_length
    openers = {category.bos_token_id: key for key, category in categories.items()}
    closers = {category.eos_token_id: key for key, category in categories.items()}
    never_tags = {
        *openers,
        *closers,
        vocabulary.bos,
        vocabulary.eos,
        vocabulary.pad,
        vocabulary.unk,
    }
    tags = {key: set(file.category_tags_pairs[key]) - never_tags for key in categories}
    enabled = {key: set(tags[key]) if categories[key].default_mask else set() for key in categories}

    where, key, since, generated = "nothing", None, [], 0
    for index, token in enumerate(history):
        if token == vocabulary.bos:
            where, since = "bos", []
        elif token == vocabulary.eos:
            where, since = "eos", []
        elif token in openers:
            where, key, since = "inside", openers[token], []
        elif token in closers:
            where, key, since = "after", closers[token], []
        else:
            if where == "nothing" and (homes := [k for k in categories if token in tags[k]]):
                where, key = "inside", homes[0]
            since.append(token)
            if where == "inside" and token in tags[key] and categories[key].name == "general":
                generated += index >= prompt_length
        for target, mapping in file.special_mapping.get(str(token), {}).items():
            enabled[target] = (enabled[target] | set(mapping.allow)) - set(mapping.disallow)

    if where == "nothing":
        return {vocabulary.bos}
    if where == "bos":
        return {categories[str(file.start_category)].bos_token_id}
    if where == "eos":
        return {vocabulary.pad}
    category = categories[key]
    if where == "after":
        successors = [categories[str(number)] for number in category.next_category]
        fields = [{i for i, t in enumerate(tokens) if t.startswith(start)} for start in V2_FIELDS]
        if (
            all(fields)
            and category.name == "character"
            and "general" in [s.name for s in successors]
        ):
            for field in fields:
                if not field & set(since):
                    return field
        return {each.bos_token_id for each in successors} | (
            {vocabulary.eos} if category.can_end else set()
        )

    open_tags = (tags[key] & enabled[key]) - set(history) - matching(options.ban, tokens)
    for group in options.one_of:
        members = matching(group, tokens) & set().union(
            *tags.values(), rules.spellings.exact.values()
        )
        if members & set(history):
            open_tags -= members
    if category.max_count is not None and sum(t in tags[key] for t in since) >= category.max_count:
        open_tags = set()
    if width is not None:
        open_tags = {tag for tag in open_tags if tag < width}
    if category.name == "general":
        if options.allow is not None:
            open_tags &= matching(options.allow, tokens)
        if options.max_tags is not None and generated >= options.max_tags:
            open_tags = set()
        if open_tags and generated < (options.min_tags or 0):
            return open_tags
    return open_tags | {category.eos_token_id}


def violations(rules, prompt, output, options=None):
    """The tokens of `output` that break the rules."""
    return [
        token
        for index, token in enumerate(output)
        if token not in allowed(rules, [*prompt, *output[:index]], options, len(prompt))
    ]


def next_token(rng, rules, history, options=None, prompt_length=None, wild=0.0):
    """A legal token, or with probability `wild` any id, even one past the vocabulary."""
    if rng.random() < wild:
        delimiters = sorted(rules.delimiters)
        return rng.choice(
            [rng.randrange(rules.vocab_size + 3), rng.choice(delimiters), *history[-1:]]
        )
    choices = sorted(allowed(rules, history, options, prompt_length))
    # The lowest id is the closer, which a uniform choice would seldom reach.
    return choices[0] if rng.random() < 0.2 else rng.choice(choices)


def walk(rng, rules, length, wild=0.0):
    history = []
    for _ in range(length):
        history.append(next_token(rng, rules, history, wild=wild))
    return history
