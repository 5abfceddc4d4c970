"""Every check of a mixture that its metadata allows. They come first, since indexing may take hours."""

import fnmatch
from collections.abc import Sequence

from rlds_bridge.core.errors import BridgeError, ConfigError, DataError, choices, listing, raise_together
from rlds_bridge.core.schema import ImageSpec, LeafSpec, TensorSpec, schema_leaves
from rlds_bridge.core.text import warn
from rlds_bridge.core.tree import flatten
from rlds_bridge.formats.policy import with_skip_hint
from rlds_bridge.index.columns import stored_keys
from rlds_bridge.index.shard_index import wanted_records
from rlds_bridge.pipeline.camera import Camera
from rlds_bridge.pipeline.config import Pipeline
from rlds_bridge.pipeline.normalization import of_width
from rlds_bridge.pipeline.source_plan import SourcePlan
from rlds_bridge.pipeline.views import OXE_VIEWS, check_colour, frame_size, sharing_views
from rlds_bridge.recipes.recipe import Constant, Field
from rlds_bridge.recipes.transforms import drop_final_observation


def check_before_indexing(pipeline: Pipeline, plans: Sequence[SourcePlan], *, train: bool) -> None:
    """Raise for what is sure to fail later. What only a recipe's functions or the data can tell is left until then."""
    names = [plan.name for plan in plans]
    if len(set(names)) != len(names):
        raise ConfigError(f"Two sources share a name: {names}. Give each its own name=.")
    if not any(plan.source.weight for plan in plans):
        raise ConfigError("Every source has weight 0.")
    errors = []
    for plan in plans:
        try:
            _check_source(plan, pipeline, train)
        except BridgeError as error:
            errors.append(error)
    raise_together(errors)
    _check_extras(pipeline, plans)
    for kind, cameras in (("image", pipeline.cameras), ("depth", pipeline.depth)):
        for camera in cameras:
            _check_views(camera, kind, pipeline, plans)
            _check_images(camera, kind, plans)
    _check_widths("action", pipeline.action_dim, {plan.name: _width(plan, plan.recipe.action) for plan in plans})
    if pipeline.proprio:
        states = {plan.name: _width(plan, plan.recipe.state) for plan in plans if plan.recipe.state}
        _check_widths("proprio", pipeline.proprio_dim, states)


def common_width(what: str, padded_width: int | None, shapes: dict[str, tuple[int, ...]]) -> int:
    """The width of the samples' "action" or "proprio", from its shape in each dataset."""
    widths = {name: shape[-1] for name, shape in shapes.items()}
    if not widths and not padded_width:
        raise ConfigError(f"{what}=True, but no dataset's recipe has a state.")
    widest = max(widths.values(), default=0)
    fits = widest <= padded_width if padded_width else len(set(widths.values())) == 1
    if not fits:
        raise ConfigError(
            f"The {what} widths are {widths}. Pad them with {what}_dim={widest} or more "
            f"(max_{what}_dim under Octo's names)."
        )
    return padded_width or widest


def _check_source(plan: SourcePlan, pipeline: Pipeline, train: bool) -> None:
    if train and plan.source.weight and not len(plan.episodes):
        raise ConfigError(
            f"{plan.name} has no episode left in {plan.split!r}. Choose another split, or leave the source out."
        )
    if _keeps_keys(plan):
        _check_keys(plan, pipeline)
    if plan.statistics and (width := _width(plan, plan.recipe.action)):
        of_width(plan.statistics.action, width, plan.name, "action")
    if not plan.policy.skip_bad:
        with with_skip_hint():
            for shard in plan.reader.shards:
                if shard.count and (records := wanted_records(shard, plan.policy)) != []:
                    shard.check(records)


def _keeps_keys(plan: SourcePlan) -> bool:
    """Whether the recipe's keys are the stored ones."""
    return plan.recipe.transform in (None, drop_final_observation)


def _check_keys(plan: SourcePlan, pipeline: Pipeline) -> None:
    recipe = plan.recipe
    stored = _step_specs(plan)
    keys = [part.key for part in (*recipe.action, *recipe.state) if isinstance(part, Field)]
    if recipe.language and not fnmatch.filter(stored, recipe.language):
        keys.append(recipe.language)
    for key in keys:
        if key not in stored:
            raise ConfigError(
                f"The recipe does not fit {plan.reader.path}: the steps have no array under {key!r}. "
                f"{choices(key, stored)}"
            )
    for key in plan.shown(pipeline):
        if key not in stored:
            view = next(view for views in plan.views.values() for view in views if views[view] == key)
            raise DataError(f"{plan.name} has no {key!r}, its recipe's view {view!r}. {choices(key, stored)}")


def _step_specs(plan: SourcePlan) -> dict[str, object]:
    """By path, the spec of each value of a step. One inside a list is there without its spec."""
    paths = (leaf.key.removeprefix("steps/") for leaf in schema_leaves(plan.reader.schema) if leaf.in_steps)
    return {**dict.fromkeys(paths), **flatten(plan.reader.schema.steps)}


def _check_extras(pipeline: Pipeline, plans: Sequence[SourcePlan]) -> None:
    known = {key for plan in plans for key in stored_keys(plan.reader)}
    for key in pipeline.extra_keys:
        if key not in known:
            raise ConfigError(f"No dataset has the extra {key!r} in its steps or its metadata. {choices(key, known)}")


def _check_views(camera: Camera, kind: str, pipeline: Pipeline, plans: Sequence[SourcePlan]) -> None:
    """A view that no dataset has is a mistake, unless it is one that mixes of OXE ask for."""
    known = {view for plan in plans for view in plan.views[kind]}
    views = camera.choose_from or [camera.name]
    has_any = not known.isdisjoint(views)
    if kind == "depth" and has_any and camera.choose_from and sharing_views(camera, pipeline.cameras):
        return  # it follows a colour camera, some of whose views may well have no depth
    for view in views:
        may_be_padding = pipeline.conventions.pad_unknown_views or ((camera.size or has_any) and view in OXE_VIEWS)
        if view not in known and not may_be_padding:
            fix = "Take it out of choose_from." if camera.choose_from else "To load no images, pass cameras=[]."
            raise ConfigError(f"No dataset has the {kind} view {view!r}. {choices(view, known)} {fix}")
    if not has_any:
        own = {view.removeprefix("_") for view in known}  # Octo's API keeps the views that it does not load so
        images = [key for plan in plans for key, spec in _step_specs(plan).items() if isinstance(spec, ImageSpec)]
        stored = (
            f" For a Recipe, the stored images are: {', '.join(sorted(set(images)))}." if images and not own else ""
        )
        warn(
            f"No dataset has the {kind} view {camera.name!r}, so it is black and masked in every sample. "
            f"{listing(own)}{stored}",
            stacklevel=2,
        )


def _check_images(camera: Camera, kind: str, plans: Sequence[SourcePlan]) -> None:
    specs: dict[str, LeafSpec] = {}
    for plan in filter(_keeps_keys, plans):
        spec = _step_specs(plan).get(plan.views[kind].get(camera.name, ""))
        if isinstance(spec, ImageSpec) and not camera.choose_from:
            specs[plan.name] = spec
    if specs:
        frame_size(camera, kind, specs)
    if kind == "image":
        check_colour(camera, specs)


def _check_widths(what: str, padded_width: int | None, widths: dict[str, int | None]) -> None:
    known = {name: (width,) for name, width in widths.items() if width}
    if known or not widths:
        common_width(what, padded_width, {**known})


def _width(plan: SourcePlan, parts: Sequence[Field | Constant]) -> int | None:
    """None if only the data can tell."""
    total = 0
    for part in parts:
        if isinstance(part, Constant) or part.names:
            total += len(part.names or ())
            continue
        spec = _step_specs(plan).get(part.key)
        if not (_keeps_keys(plan) and isinstance(spec, TensorSpec) and all(spec.shape)) or part.convert:
            return None
        if part.columns is not None:
            return None
        total += (spec.shape or (1,))[-1] or 0
    return total
