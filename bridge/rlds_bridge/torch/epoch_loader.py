"""`EpochLoader`: a DataLoader that knows its epoch and its position, as Lightning needs."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.core.text import warn
from rlds_bridge.pipeline.position import Position
from rlds_bridge.torch import compat
from rlds_bridge.torch.iterable import TorchRankStream


class EpochLoader:
    """Use it in place of `DataLoader` under Lightning. Each loop over it is the next epoch, and ends with that epoch.

    Lightning tells it the epoch, and keeps its state in every checkpoint. That state is exact with any workers.

    Args:
        dataset: A `TorchRLDSDataset` or a `LeRobotStream`.
        batch_size: The `DataLoader`'s. Leave it out if the dataset makes batches, which is faster.
        options: The `DataLoader`'s other arguments, such as `num_workers`.
    """

    def __init__(self, dataset: Any, batch_size: int | None = None, **options: Any) -> None:
        rank_stream = getattr(dataset, "_rank_stream", None)
        if not isinstance(rank_stream, TorchRankStream):
            raise ConfigError(
                f"EpochLoader takes a TorchRLDSDataset of a Pipeline, or a LeRobotStream; found a "
                f"{type(dataset).__name__}. Give that to a DataLoader."
            )
        if batch_size is not None and rank_stream.stream.batch_size is not None:
            raise ConfigError("Give batch_size to the dataset or to the EpochLoader, not to both.")
        if not options.get("in_order", True):
            raise ConfigError("With in_order=False no position can be saved. Leave it out, or use a DataLoader.")
        self.dataset = dataset
        self._rank_stream = rank_stream
        self._loader = DataLoader(dataset, batch_size, **options)
        self._batch_size = batch_size or rank_stream.stream.batch_size or 1
        self._start: Position | None = None  # of the latest loop, unless the dataset was moved since
        self._batches = 0
        self._moves_on = False
        self._restored: Mapping[str, Any] | None = None  # until a loop begins
        self._extra_epochs = 0  # that Lightning has counted

    @property
    def sampler(self) -> "EpochLoader":
        """Where Lightning looks for `set_epoch`."""
        return self

    def __len__(self) -> int:
        """This rank's batches in an epoch. An endless stream gives the whole batches that fit, and at least one."""
        epochs = self._rank_stream.epochs
        if epochs.endless:
            return max(1, epochs.size // self._global_batch_size())
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        """The rest of the epoch. It starts at the first `next`, since Lightning sets the epoch after `iter`."""
        lightning = compat.lightning_progress()
        restored = self._restored
        self._restored = None
        if restored and lightning:
            self._resume_under_lightning(restored, lightning)
        elif self._moves_on:
            if lightning and lightning.batches > 1:
                warn(
                    "Lightning is cycling this loader beside a longer one, so it will repeat samples and not resume "
                    "exactly. Make both datasets sources of one Pipeline, or use CombinedLoader's mode 'min_size'.",
                    stacklevel=2,
                )
            self.dataset.set_epoch(self._rank_stream.tracker.start.epoch + 1)
        self._moves_on = True
        self._start = self._rank_stream.tracker.start
        self._batches = 0
        if restored and lightning and lightning.has_had_last_batch:
            return
        for batch in itertools.islice(self._loader, self._batches_left(self._start)):
            self._batches += 1
            yield batch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch. A position restored within that epoch is kept."""
        self.dataset.set_epoch(epoch - self._extra_epochs if compat.lightning_progress() else epoch)
        self._start = None
        self._moves_on = False

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch, in the form of the dataset's `state_dict`."""
        if self._restored and compat.lightning_progress():
            return dict(self._restored)
        if self._start is None:
            return self._rank_stream.state_after(self._rank_stream.tracker.start, 0)
        return self._rank_stream.state_after(self._start, self._batches * self._batch_size)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from `state` in the next loop, or with the next epoch if it is from the end of one."""
        self.dataset.load_state_dict(state)
        self._start = None
        self._moves_on = self._batches_left(self._rank_stream.tracker.start) == 0
        self._restored = state

    def _resume_under_lightning(self, state: Mapping[str, Any], lightning: compat.LightningProgress) -> None:
        """Go by the state and by Lightning's count of batches, and not by its epoch.

        With `max_steps`, it resumes a checkpoint from an epoch's end in that epoch, but under the next one's number.
        """
        self.dataset.load_state_dict(state)
        saved = self._rank_stream.tracker.start
        epoch = saved.epoch + 1 if saved.offset and not lightning.batches else saved.epoch
        self.dataset.set_epoch(epoch)
        self._extra_epochs = lightning.epoch - epoch

    def _batches_left(self, start: Position) -> int | None:
        """None if the dataset ends the loop itself."""
        epochs = self._rank_stream.epochs
        if epochs.endless:
            return max(0, len(self) - start.offset // self._global_batch_size())
        return None if start.offset < epochs.size else 0

    def _global_batch_size(self) -> int:
        return self._batch_size * self._rank_stream.ranks().world_size
