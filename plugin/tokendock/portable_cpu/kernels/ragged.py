"""Index arithmetic for runs of different lengths that lie end to end."""

import numpy as np


def spread(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each element's run, and its place in that run: [2, 1] gives [0, 0, 1] and [0, 1, 0]."""
    runs = np.repeat(np.arange(len(lengths)), lengths)
    return runs, np.arange(len(runs)) - (np.cumsum(lengths) - lengths)[runs]
