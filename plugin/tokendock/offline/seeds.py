"""Gives each result a seed of its own, so that no row's tags depend on another row."""

import hashlib
import secrets

MAX_SEED = 2**63 - 1


def is_random(seed: object) -> bool:
    """Image tools write -1 for a random seed."""
    return seed is None or seed == -1


def run_seed(given: int | None) -> int:
    return secrets.randbits(31) if given is None or is_random(given) else given


def derive(*parts: object) -> int:
    """Below 10**14, so that a spreadsheet or JavaScript keeps every digit."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()) % 10**14
