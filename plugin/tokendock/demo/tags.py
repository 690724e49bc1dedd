"""The demo's tags, and made-up pictures to learn them from. All are for a general audience."""

import random


def _list(text: str) -> list[str]:
    return text.split(", ")


CASTS = {
    "original": [],
    "vocaloid": _list("hatsune miku, kagamine rin, megurine luka"),
    "touhou": _list("hakurei reimu, kirisame marisa, cirno"),
    "alice in wonderland": _list(
        "alice (alice in wonderland), queen of hearts (alice in wonderland)"
    ),
}
HAIR = [f"{colour} hair" for colour in _list("black, blonde, blue, brown, pink, red, white")]
EYES = [f"{colour} eyes" for colour in _list("blue, brown, green, grey, purple")]
LOOKS = [
    HAIR,
    _list("long hair, short hair, twintails, ponytail, braid"),
    EYES,
    _list("smile, open mouth, ^_^, :3, >_<, looking at viewer"),
]
SCENES = {
    "beach": _list("ocean, sand, blue sky, cloud, straw hat, sundress, seagull, palm tree"),
    "snow": _list("winter, scarf, coat, mittens, snowman, pine tree, earmuffs, boots"),
    "library": _list("indoors, book, bookshelf, reading, glasses, sitting, desk lamp, cardigan"),
    "rain": _list("umbrella, puddle, raincoat, hydrangea, street, grey sky, frog, rubber boots"),
    "night": _list("star (sky), moon, lantern, fireworks, yukata, festival, bridge, fireflies"),
    "kitchen": _list("apron, cooking, frying pan, bread, teapot, steam, window, cat"),
}
TAGS = {
    "copyright": list(CASTS),
    "character": [name for cast in CASTS.values() for name in cast],
    "general": [
        *("1girl", "solo"),
        *(tag for group in LOOKS for tag in group),
        *(tag for scene, things in SCENES.items() for tag in (scene, *things)),
    ],
}


def picture(rng: random.Random) -> tuple[list[str], list[str]]:
    """The tags that someone might type for a picture, and the rest of them."""
    copyright, scene = rng.choice(list(CASTS)), rng.choice(list(SCENES))
    cast = rng.sample(CASTS[copyright], min(1, len(CASTS[copyright])))
    rest = ["solo", *map(rng.choice, LOOKS), *rng.sample(SCENES[scene], rng.randint(4, 7))]
    typed = [copyright, *cast, "1girl", scene]
    if rng.random() < 0.3:
        typed.append(rest.pop(1))
    return typed, rest
