"""Checks of encoding, decoding and the vocabulary."""

import random
from functools import partial

import numpy as np
from tokenizers.decoders import DecodeStream

from tokendock.check.findings import Finding
from tokendock.check.subject import Subject
from tokendock.check.walks import Matcher, walk
from tokendock.dart import DartMatcher
from tokendock.tokenizer.templates import unseen_parts

RULE_WALKS = 20


def round_trips(subject: Subject) -> Finding:
    lossy = []
    for text in subject.samples:
        ids = subject.encode(text)
        if (back := subject.decode(ids)) == text:
            continue
        # A vocabulary may lack a script or fold case. That is the model's, and no fault.
        unk_id = subject.tokenizer.unk_token_id
        folded = "".join(back.split()).casefold() == "".join(text.split()).casefold()
        if subject.rules or not (unk_id in ids or folded):
            return Finding("fail", f"{text!r:.40} comes back as {back!r:.40}")
        lossy.append(text)
    count = len(subject.samples)
    if lossy:
        detail = f"{len(lossy)} of {count} texts change, such as {lossy[0]!r:.30}"
        return Finding("fail" if len(lossy) == count else "warn", detail)
    return Finding("ok", f"{count} texts")


def streaming(subject: Subject) -> Finding:
    tokenizer = subject.tokenizer
    if not hasattr(tokenizer, "backend_tokenizer"):
        return Finding("warn", "the engine takes its slow path")
    sequences = [subject.encode(text) for text in subject.samples]
    for ids in sequences:
        stream = DecodeStream(skip_special_tokens=True)
        text = "".join(stream.step(tokenizer.backend_tokenizer, i) or "" for i in ids)
        if text != subject.decode(ids):
            return Finding("fail", f"{subject.decode(ids)!r:.40} streams as {text!r:.40}")
    if subject.is_ours:
        rng = random.Random(0)
        sequences += [rng.choices(range(subject.logits), k=50) for _ in range(50)]
        for ids in sequences:
            ours = tokenizer.stream_decoder(skip_special_tokens=True)
            if "".join(ours.step([i]) for i in ids) + ours.flush() != subject.decode(ids):
                return Finding("fail", f"the ids {ids} stream differently")
    return Finding("ok", f"{len(sequences)} sequences equal whole decoding")


def gaps(subject: Subject) -> Finding:
    tokenizer = subject.tokenizer
    for start in range(0, subject.logits, 256):
        subject.decode(list(range(start, min(start + 256, subject.logits))))
    ids = set(tokenizer.get_vocab().values())
    if (holes := max(ids) + 1 - len(ids)) and not subject.is_ours:
        return Finding("warn", f"{holes:,} ids have no token")
    unused = holes + len(tokenizer.codec.gaps) if subject.is_ours else 0
    return Finding("ok", f"{f'{unused:,} unused ids' if unused else 'none'}; every id decodes")


def stop_tokens(subject: Subject) -> Finding:
    tokenizer = subject.tokenizer
    ids = subject.all_stop_ids
    if not ids:
        return Finding("fail", "none: set eos_token in tokenizer_config.json")
    if max(ids) >= subject.logits:
        return Finding("fail", f"the id {max(ids)} is past the model's {subject.logits:,} logits")
    names = ", ".join(f"{tokenizer.convert_ids_to_tokens(i)} ({i})" for i in ids)
    if plain := [i for i in ids if subject.decode([i])]:
        return Finding("warn", f"{names}; {plain[0]} is not a special token")
    return Finding("ok", names)


def width(subject: Subject) -> Finding:
    size = max(subject.tokenizer.get_vocab().values()) + 1
    if subject.width is None:
        return Finding("skip", f"{size:,} ids; config.json gives no vocab_size")
    both = f"{size:,} ids, {subject.width:,} logits"
    if size > subject.width:
        is_text = subject.decode(list(range(subject.width, size)))
        return Finding("fail" if is_text else "warn", f"{both}: the model cannot read the last ids")
    if subject.width - size > max(1024, size // 20):
        return Finding("warn", f"{both}: more than padding explains")
    return Finding("ok", both)


def _has_chats(subject: Subject) -> bool:
    tokenizer = subject.tokenizer
    is_code = subject.is_ours and (subject.rules or not tokenizer.chat_format.uses_template)
    return bool(is_code) or tokenizer.chat_template is not None


def chat(subject: Subject) -> Finding:
    tokenizer = subject.tokenizer
    if not _has_chats(subject):
        return Finding("warn", "no chat template: only completions work without --chat-template")
    messages = [{"role": "user", "content": subject.samples[0]}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    return Finding("ok", f"one message gives {len(ids)} tokens")


def tools(subject: Subject) -> Finding:
    if subject.rules or not _has_chats(subject):
        return Finding("skip", "this model has no chats with tools")
    unseen = unseen_parts(partial(subject.tokenizer.apply_chat_template, tokenize=False))
    if not unseen:
        return Finding("ok", "tools, their calls and their results reach the prompt")
    outcome = "are refused" if subject.is_ours else "never reach the model"
    return Finding("warn", f"{' and '.join(unseen)} {outcome}, unless --chat-template shows them")


def rules(subject: Subject) -> Finding:
    if not subject.is_ours or subject.rules is None:
        return Finding("fail", "not enforced")
    dart = subject.rules
    rng = random.Random(0)
    closers = np.array([*dart.delimiters, dart.vocabulary.eos])
    for _ in range(RULE_WALKS):
        dart_matcher = DartMatcher(dart)
        matcher = Matcher(dart_matcher.fill_next_token_bitmask, dart_matcher.accept_token)
        ids = walk(matcher, dart.vocab_size, {dart.vocabulary.eos}, closers, rng)
        tags = [token_id for token_id in ids if token_id not in dart.controls]
        if len(set(tags)) < len(tags):
            return Finding("fail", f"a tag repeats in {subject.decode(ids)!r:.60}")
    counts = ", ".join(f"{dart.names[key]} {flags.sum():,}" for key, flags in dart.listed.items())
    return Finding("ok", f"{counts}; {RULE_WALKS} walks end with no repeat")
