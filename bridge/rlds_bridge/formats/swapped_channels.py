"""A camera that is stored as BGR, seen as RGB."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class SwappedChannels:
    """Images with red and blue swapped, decoded one at a time."""

    images: Sequence[NDArray[Any]]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, t: int) -> NDArray[Any]:
        return self.images[t][..., ::-1]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return (image[..., ::-1] for image in self.images)
