"""What every trainer must give, from what its ranks saw of a toy dataset."""

LENGTHS = (5, 8, 7, 4)
STEPS = sorted((episode, step) for episode, length in enumerate(LENGTHS) for step in range(length))


def epochs_of(ranks, batches_per_epoch):
    """For each epoch, the [episode, step, checksum] of all ranks' samples."""
    assert {len(rank["seen"]) for rank in ranks} == {3 * batches_per_epoch}
    return [
        [row for rank in ranks for batch in rank["seen"][first : first + batches_per_epoch] for row in batch]
        for first in range(0, 3 * batches_per_epoch, batches_per_epoch)
    ]


def check_epochs_differ(epochs):
    orders = [tuple((episode, step) for episode, step, _ in epoch) for epoch in epochs]
    assert len(set(orders)) == len(epochs)
    samples = [tuple(row) for epoch in epochs for row in epoch]
    assert len(set(samples)) == len(samples)  # no rank or epoch has another's pixels


def check_each_step_once(epochs):
    for epoch in epochs:
        assert sorted((episode, step) for episode, step, _ in epoch) == STEPS


def check_ranks_decode_only_their_own(ranks):
    for rank in ranks:
        assert sorted(rank["decoded"]) == sorted(row[:2] for batch in rank["seen"] for row in batch)


def check_resumes(ranks):
    for rank in ranks:
        for step, seen in rank["resumed"].items():
            assert seen == rank["seen"][int(step) :], step
