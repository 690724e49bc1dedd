"""An edited config gives the ids of the model's class, or is refused."""

import json
from collections import defaultdict

import pytest

import tokendock
from tests.shared import shared_path
from tests.tokenizers.config_edits import (
    CONFIG,
    FAMILIES,
    class_ids,
    edits_of,
    inputs_of,
    write_edited,
)
from tokendock.errors import LoadError
from tokendock.formats.learning.proof import chat_ids, framed_ids


def loaded(folder):
    try:
        return tokendock.load(folder)
    except LoadError:
        return None


def in_groups(edits):
    """A class takes seconds to load, so edits that change different keys share a folder."""
    groups = defaultdict(dict)
    for label, edit in edits:
        keys = {(file, key) for file, changes in edit.items() for key in changes}
        # These two change what becomes of nearly every other.
        is_alone = any(key == "split_special_tokens" for _, key in keys) or label.startswith(
            "added_tok"
        )
        free = (
            taken for taken in groups if not is_alone and "alone" not in taken and not taken & keys
        )
        taken = next(free, frozenset())
        group = groups.pop(taken, {}) | {label: edit}
        groups[taken | keys | {label} | ({"alone"} if is_alone else set())] = group
    return list(groups.values())


@pytest.mark.model_class
@pytest.mark.parametrize("name", FAMILIES)
def test_every_edit_that_loads_has_the_ids_of_the_class(name, tmp_path):
    def folder_with(edits):
        return write_edited(name, tmp_path / f"m{len(list(tmp_path.iterdir()))}", edits)

    accepted = [(label, edit) for label, edit in edits_of(name) if loaded(folder_with([edit]))]
    groups = in_groups(accepted)
    folders = [folder_with(group.values()) for group in groups]
    texts, chats = inputs_of(name)
    compared = 0
    for group, folder, theirs in zip(groups, folders, class_ids(name, folders), strict=True):
        if theirs and (tok := loaded(folder)):
            ours = [framed_ids(tok, text) for text in texts] + [chat_ids(tok, c) for c in chats]
            assert [b if a is None else a for a, b in zip(theirs, ours, strict=True)] == ours, [
                *group
            ]
            compared += len(group)
    assert compared >= 20


@pytest.mark.parametrize("place", range(4))
def test_edits_that_fine_tuning_made(place, tmp_path):
    case = json.loads(shared_path("cases/config_edits.json").read_bytes())[place]
    folder = write_edited(case["family"], tmp_path / "model", [{CONFIG: case["config"]}])
    if case["family"] == "minicpm3":
        with pytest.raises(LoadError, match=r"cover this add_prefix_space.*--trust-remote-code"):
            tokendock.load(folder)
    else:
        assert tokendock.load(folder)(list(case["ids"]))["input_ids"] == list(case["ids"].values())
