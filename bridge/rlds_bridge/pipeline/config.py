"""The config stage: the description of a pipeline. Nothing is read until a dataset is made from it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from rlds_bridge.core.errors import ConfigError, choices
from rlds_bridge.core.text import warn
from rlds_bridge.core.validation import check_counts, check_probability, check_rate, check_type, freeze_list
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.offsets import ActionForm, Offsets, as_offsets
from rlds_bridge.pipeline.source_config import Source
from rlds_bridge.pipeline.user_functions import Transform, freeze_functions
from rlds_bridge.storage.files import PathLike


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Goal relabelling: `task` gets the observation of a step drawn uniformly from the sample's own to the last."""

    max_distance: int | None = None
    """The goal is fewer than this many steps ahead."""
    keep_image_probability: float | None = None
    """If set, a training sample that has an instruction gets only one of the two: the goal's images with this
    probability, and otherwise the instruction."""

    def __post_init__(self) -> None:
        check_counts(self, "max_distance")
        check_probability(self, "keep_image_probability")


@dataclass(frozen=True)
class Paraphrase:
    """Other wordings for the instructions of training samples."""

    variants: Mapping[str, Sequence[str]]
    """By instruction, its other wordings."""
    probability: float = 0.5
    """How often an instruction is replaced by a uniform draw from itself and its variants."""

    def __post_init__(self) -> None:
        check_probability(self, "probability")
        for text, others in self.variants.items():
            if isinstance(others, str) or not all(isinstance(item, str) for item in (text, *others)):
                raise ConfigError(f"Paraphrase.variants maps a str to a list of str; found {text!r}: {others!r}.")


@dataclass(frozen=True)
class ImageDropout:
    """Blanking and masking of whole cameras in training samples. One camera always stays."""

    probability: float
    """How often each camera is dropped."""
    keep: str | None = None
    """The camera that stays. By default one is drawn."""

    def __post_init__(self) -> None:
        check_probability(self, "probability")


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which whole episodes to leave out."""

    require_language: bool = False
    """Leave out those without an instruction."""
    max_action: float | None = None
    """Leave out those with a larger absolute value in any action, after normalisation."""
    max_proprio: float | None = None
    """The same for the state. It needs `Pipeline(proprio=True)`."""


@dataclass(frozen=True, kw_only=True)
class Blocks:
    """The block order: a shuffle inside a moving window of whole episodes, for stores where random reads are slow."""

    window: int = 1 << 16
    """The steps that are open at a time, over all ranks."""
    lanes: int = 64
    """Independent parts of the window. Ranks fetch disjoint episodes if their number divides this."""

    def __post_init__(self) -> None:
        check_counts(self, "window", "lanes")


@dataclass(frozen=True)
class DiskCache:
    """A folder that keeps what was fetched from a remote store. Ranks and runs may share it."""

    path: PathLike
    """A local folder."""
    gigabytes: float
    """Its limit. The least recently used goes first."""

    def __post_init__(self) -> None:
        if not 0 < self.gigabytes < 1e9:
            raise ConfigError(f"DiskCache.gigabytes is above 0; found {self.gigabytes}.")


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """The ways in which other projects' loaders, mostly Octo's, differ from a plain `Pipeline`."""

    keep_closing_steps: bool = False
    """A last step with an action of zeros is used, unless our recorder wrote it."""
    late_goal_masks: bool = False
    """The masks notice the goal two steps late."""
    unit_depth: bool = False
    """Integer depth images are scaled to 0..1."""
    float32_statistics: bool = False
    """The mean and deviation of a small dataset show the rounding of float32 sums."""
    balance_by_all_splits: bool = False
    """`balance_weights` counts the steps of every split."""
    draw_empty_instructions: bool = False
    """An empty instruction may be drawn where there is another."""
    pad_unknown_views: bool = False
    """A view that no dataset has is padding, and not a mistake."""
    use_rejected_episodes: bool = False
    """Episodes that a built-in recipe's `keep` rejects are used."""
    adapted_to_pi: bool = False
    """openpi's alone: the recipes give ALOHA's values in pi0's angles."""
    subtract_state_from_changes: bool = False
    """openpi's alone: actions that are changes already are made relative too, and that is no mistake."""


@dataclass(frozen=True)
class Pipeline:
    """What to read, and what each sample holds. Give it to `TorchRLDSDataset` or `NumpyDataset`."""

    sources: Sequence[Source]
    """The datasets, as `Source`s or paths."""
    _: KW_ONLY
    cameras: Sequence[Camera] = (Camera("primary"),)
    """The colour views, as `Camera`s or names."""
    depth: Sequence[Camera] = ()
    """The depth views, likewise."""
    proprio: bool = False
    """Whether samples hold the recipe's state, as `observation["proprio"]`."""
    language: bool = True
    """Whether samples hold the instruction."""
    window: int = 1
    """How many observations a sample has, ending with its own step."""
    horizon: int = 1
    """How many actions follow each of those observations."""
    future_actions: int | None = None
    """OpenVLA's form in place of `horizon`: one run of actions, the window's and then this many."""
    observation_offsets: Sequence[int] | None = None
    """In place of `window`, the steps to observe, counted from the sample's own. [-2, 0, 1] ends with the next one."""
    action_offsets: Sequence[int] | None = None
    """In place of `horizon`, the steps of one chunk of actions, counted likewise, such as `range(16)`."""
    whole_chunks: bool = False
    """Whether to leave out the steps whose actions or observations would pass the episode's end."""
    rate: float | None = None
    """A common control rate. Offsets, `window` and `horizon` then count its ticks, and not each dataset's steps."""
    extras: Mapping[str, str | tuple[str, Sequence[int]]] = field(default_factory=dict, hash=False)
    """Values for `sample["extras"]`, as stored. By name, a key of the steps or the metadata, or (key, offsets)."""
    goal: Goal | None = None
    """Adds a goal observation to `task`."""
    paraphrase: Paraphrase | None = None
    """Varies the instructions."""
    image_dropout: ImageDropout | None = None
    """Drops cameras at random."""
    filter: Filter = Filter()
    """Leaves episodes out."""
    subsample_length: int | None = None
    """At most this many steps of an episode in one training pass, so that long ones do not dominate."""
    balance_weights: bool = True
    """Multiply each weight by its dataset's steps, as the named mixes assume."""
    action_dim: int | None = None
    """Pad actions with zeros to this width. Needed when the datasets' widths differ."""
    proprio_dim: int | None = None
    """The same for the state."""
    seed: int = 0
    """Decides the order and every random draw."""
    blocks: Blocks | None = None
    """Shuffle by whole episodes. By default the shuffle is global."""
    disk_cache: DiskCache | None = None
    """Where to keep what was fetched from a URL. By default in a temporary folder."""
    transforms: Sequence[Transform] = ()
    """Functions `f(sample, rng)` that return the sample. They run in order on every finished sample, in training and
    in validation. `rng` is a NumPy `Generator` keyed by the seed and the sample's number."""
    conventions: Conventions = field(default=Conventions(), repr=False)
    """Internal: `rlds_bridge.octo` and `rlds_bridge.ports` set it."""

    def __post_init__(self) -> None:
        freeze_list(self, "sources", Source, (str, os.PathLike))
        if not self.sources:
            raise ConfigError("A pipeline needs at least one source.")
        self._check_cameras()
        self._check_options()
        check_counts(self, "window", "horizon", "subsample_length", "action_dim", "proprio_dim")
        check_storage_options(self.blocks, self.disk_cache)
        freeze_functions(self, "transforms", "sample")
        if not isinstance(self.seed, int | np.integer):
            raise ConfigError(f"The seed is an integer; found {self.seed!r}.")
        object.__setattr__(self, "seed", int(self.seed))
        self._check_timing()
        self._freeze_extras()

    @property
    def observations(self) -> int:
        """Internal: how many observations a sample has."""
        return len(self.offsets.observations)

    @property
    def offsets(self) -> Offsets:
        """Internal: the options on a sample's steps, in one form."""
        observations = np.array(self.observation_offsets or range(1 - self.window, 1))
        if self.future_actions is not None:
            return Offsets(observations, np.arange(1 - self.window, 1 + self.future_actions), ActionForm.OPENVLA)
        if self.action_offsets is not None:
            return Offsets(observations, np.array(self.action_offsets), ActionForm.ONE_CHUNK)
        return Offsets(observations, np.arange(self.horizon), ActionForm.CHUNK_PER_OBSERVATION)

    @property
    def extra_keys(self) -> list[str]:
        """Internal: the stored keys that `extras` names."""
        return [extra if isinstance(extra, str) else extra[0] for extra in self.extras.values()]

    def _check_timing(self) -> None:
        future = self.future_actions
        if future is not None and (not isinstance(future, int) or future < 0 or self.horizon != 1):
            raise ConfigError(f"future_actions is 0 or more, and replaces horizon; found {future} and {self.horizon}.")
        for name, count in (("observation_offsets", "window"), ("action_offsets", "horizon")):
            if getattr(self, name) is None:
                continue
            object.__setattr__(self, name, as_offsets(getattr(self, name), f"Pipeline.{name}"))
            if getattr(self, count) != 1 or future is not None:
                raise ConfigError(f"{name} takes the place of {count} and future_actions. Leave those out.")
        check_rate(self)

    def _freeze_extras(self) -> None:
        if not isinstance(self.extras, Mapping):
            raise ConfigError(
                f"extras is a dict of keys by name, such as {{'reward': 'reward'}}; found {self.extras!r}."
            )
        extras = dict(self.extras)
        for name, extra in extras.items():
            if isinstance(extra, str):
                continue
            if not (isinstance(extra, tuple | list) and len(extra) == 2 and isinstance(extra[0], str)):
                raise ConfigError(
                    f"extras[{name!r}] is a key, or a pair such as ('reward', range(4)); found {extra!r}."
                )
            extras[name] = (extra[0], as_offsets(extra[1], f"extras[{name!r}]"))
        object.__setattr__(self, "extras", extras)

    def _check_cameras(self) -> None:
        for name in ("cameras", "depth"):
            freeze_list(self, name, Camera, (str,))
            views = [camera.name for camera in getattr(self, name)]
            if len(set(views)) != len(views):
                raise ConfigError(f"Pipeline.{name} names a view twice: {views}.")
        if any(camera.augment for camera in self.depth):
            raise ConfigError("Depth takes no augmentations.")
        if any(camera.reduced_decode for camera in self.depth):
            raise ConfigError("reduced_decode is for colour cameras. Leave it out for depth.")

    def _check_options(self) -> None:
        check_type("goal", self.goal, Goal)
        check_type("paraphrase", self.paraphrase, Paraphrase)
        check_type("image_dropout", self.image_dropout, ImageDropout)
        if not isinstance(self.filter, Filter):
            raise ConfigError(f"filter is a Filter; found {self.filter!r}.")
        if self.filter.require_language and not self.language:
            raise ConfigError("require_language needs language=True.")
        if self.filter.max_proprio is not None and not self.proprio:
            warn("max_proprio has no effect, since the samples have no state. Pass proprio=True.", stacklevel=4)
        views = [camera.name for camera in self.cameras]
        if self.image_dropout and (keep := self.image_dropout.keep) and keep not in views:
            raise ConfigError(f"ImageDropout keeps {keep!r}, which is not loaded. {choices(keep, views)}")


def check_storage_options(blocks: Blocks | None, disk_cache: DiskCache | None) -> None:
    """Raise unless these have their types."""
    check_type("blocks", blocks, Blocks)
    check_type("disk_cache", disk_cache, DiskCache)
