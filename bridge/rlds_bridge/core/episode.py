"""The unit every format reads and writes."""

from dataclasses import dataclass, field

from rlds_bridge.core.tree import Tree, leaves


@dataclass(frozen=True, eq=False)
class Episode:
    """One demonstration, as two nested dicts.

    Every leaf of `steps` has time as its first axis. Images are `Frames`, text is an object array of
    `bytes`, and a value whose size varies from step to step is an object array of arrays. A large tensor,
    such as a depth map, acts as an array and is decoded when it is used. `metadata` holds everything stored
    beside the steps, under the keys it has on disk. `len(episode)` is the number of steps.
    """

    steps: Tree
    metadata: Tree = field(default_factory=dict)

    def __len__(self) -> int:
        """The number of steps."""
        return next((len(leaf) for _, leaf in leaves(self.steps)), 0)
