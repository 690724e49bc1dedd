"""Small tokenizers of each format, trained on the spot, and folders for the real ones."""

import base64
import io
import json
import shutil
from functools import cache

import sentencepiece
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

import tokendock
from tests.shared import shared_path
from tests.tiktoken_cache import fetch_gpt2
from tokendock.formats.sentencepiece.schema import ModelProto
from tokendock.tokenizer.spelling import byte_level_bytes, byte_level_spellings

TEXTS = [
    "The quick brown fox jumps over the lazy dog, and it's 1234567 steps from home.",
    "Zwölf Boxkämpfer jagen Viktor quer über den großen Deich.",
    "Le café est prêt; veux-tu une red apple ou une green pear?",
    "Съешь же ещё этих мягких французских булок.",
    "今日は天気がいいので、公園まで散歩に行きます。",
    "我们明天一起去图书馆看书。",
    "오늘 저녁에 친구와 함께 영화를 봅니다.",
    "Tiếng Việt có rất nhiều dấu thanh.",
    '{"a": "b c", "name": "x", "ok": true, "no": false, "list": [0, 8, 9]}',
    "<p>a/b_c | d\\e</p> ABCDEFGHIJKLMNOPQRSTUVWXYZ",
]
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
RANK_COUNT = 600
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_json(path, content):
    path.write_text(json.dumps(content))


def edit_config(folder, **changes):
    """A value of `...` removes the key."""
    path = folder / "tokenizer_config.json"
    config = (json.loads(path.read_bytes()) if path.exists() else {}) | changes
    write_json(path, {key: value for key, value in config.items() if value is not ...})
    return folder


def declared(first_id, *names, special=True):
    return {
        str(token_id): {"content": name, "special": special}
        for token_id, name in enumerate(names, first_id)
    }


@cache
def small_backend():
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=RANK_COUNT, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(TEXTS, trainer)
    return backend


def small_ranks():
    return {byte_level_bytes(token): rank for token, rank in small_backend().get_vocab().items()}


def small_merges():
    letters = byte_level_spellings(bytes([byte]) for byte in range(256))
    return json.loads(small_backend().to_str())["model"] | {"letters": letters}


def write_ranks(path, ranks):
    by_rank = sorted(ranks.items(), key=lambda item: item[1])
    path.write_bytes(b"".join(b"%b %d\n" % (base64.b64encode(t), rank) for t, rank in by_rank))


def write_tiktoken(folder):
    """A config that states all that its class does, and a gap among the specials."""
    write_ranks(folder / "tiktoken.model", small_ranks())
    (folder / "tokenization_custom.py").write_text("raise SystemExit('This must never run.')")
    return edit_config(
        folder,
        auto_map={"AutoTokenizer": ["tokenization_custom.Custom", None]},
        pat_str=PATTERN,
        normalization=None,
        prefix_tokens=[],
        added_tokens_decoder=declared(RANK_COUNT, "[BOS]", "[EOS]", "<|im_start|>", "<|im_end|>")
        | declared(RANK_COUNT + 7, "[PAD]")
        | declared(RANK_COUNT + 8, "<think>", special=False),
        bos_token="[BOS]",
        eos_token="[EOS]",
        pad_token="[PAD]",
        chat_template=CHAT_TEMPLATE,
    )


@cache
def trained_pieces(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS * 3),
        model_writer=model,
        hard_vocab_limit=False,
        character_coverage=1,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    return model.getvalue()


def unigram_model():
    return trained_pieces(vocab_size=300)


def bpe_model():
    return trained_pieces(
        vocab_size=600,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        user_defined_symbols="[UNUSED_0],[UNUSED_1]",
    )


def write_bpe_pieces(folder):
    """Laid out as InternLM2's is: byte fallback, BOS, and two pieces renamed by the config."""
    (folder / "tokenizer.model").write_bytes(bpe_model())
    return edit_config(
        folder,
        added_tokens_decoder=declared(3, "<|im_start|>", "<|im_end|>"),
        add_bos_token=True,
        pad_token="</s>",
        chat_template=CHAT_TEMPLATE,
    )


def write_backend_pieces(folder):
    """Laid out as MiniCPM's is: a `tokenizer.json` that adds a space where its pieces add none."""
    backend = tokendock.load(write_bpe_pieces(folder)).backend_tokenizer
    backend.save(str(folder / "tokenizer.json"))
    model = ModelProto.FromString(bpe_model())
    model.normalizer_spec.add_dummy_prefix = False
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return edit_config(folder, tokenizer_class="SentencepieceTokenizer")


def fairseq_vocab(model):
    """Four specials first, and then the pieces in another order than the model's."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = sorted(processor.id_to_piece(list(range(3, len(processor)))))
    return {token: i for i, token in enumerate(["<s>", "<pad>", "</s>", "<unk>", *pieces])}


def write_unigram_pieces(folder):
    (folder / "spiece.model").write_bytes(unigram_model())
    write_json(folder / "vocab.json", fairseq_vocab(unigram_model()))
    return edit_config(folder, add_eos_token=True, pad_token="<pad>")


def write_mitre(folder):
    (folder / "mitre_spm.model").write_bytes(unigram_model())
    write_json(folder / "vocab.json", fairseq_vocab(unigram_model()))
    return edit_config(folder, tokenizer_class="MitreTokenizer")


def write_real_mitre(folder):
    for path in shared_path("assets/mitre").iterdir():
        shutil.copyfile(path, folder / path.name)
    return folder


def write_logos(folder, encoding_name="gpt2_with_gaps"):
    if encoding_name.startswith("gpt2"):
        fetch_gpt2()
    else:
        shared_path("assets/tiktoken")
    write_json(folder / "logos_tokenizer.json", {"encoding_name": encoding_name})
    return folder
