"""Random merges of merges, for the suite and for the real LeRobot to read."""

from hypothesis import strategies as st

import rlds_bridge as rb
from support.lerobot_sets import make

LIMITS = st.fixed_dictionaries(
    {
        "video_file_mb": st.sampled_from([1e-6, 0.004, 0.01, 200]),
        "data_file_mb": st.sampled_from([1e-6, 0.002, 100]),
        "files_per_chunk": st.sampled_from([1, 2, 1000]),
        "workers": st.integers(1, 3),
    }
)
MERGES = st.lists(st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=2), LIMITS), min_size=1, max_size=3)


def sources(folder):
    """Paths, each with the (episode id, step) of its rows."""
    kinds = [((3, 1, 4), {"video_file_mb": 0.004}), ((2, 5), {"format": "lerobot-v2.1"}), ((6,), {})]
    return [
        (
            make(folder / str(at), lengths, 11 * at, **options),
            [(e, t) for e, n in enumerate(lengths, 11 * at) for t in range(n)],
        )
        for at, (lengths, options) in enumerate(kinds)
    ]


def merged(pool, merges, folder):
    """Each merge takes the one before it, and any others."""
    pool = list(pool)
    for number, (picks, limits) in enumerate(merges):
        chosen = [pool[pick % len(pool)] for pick in picks]
        chosen.insert(picks[0] % 2, pool[-1])
        rb.merge([path for path, _ in chosen], folder / str(number), **limits)
        pool.append((folder / str(number), [row for _, rows in chosen for row in rows]))
    return pool[-1]
