"""`edit`, the function."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlds_bridge.core.episode import Episode
from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats import history, registry
from rlds_bridge.formats.editor import Editor
from rlds_bridge.formats.leftovers import leftover_notes
from rlds_bridge.formats.marks import MARKS_NAME, Mark, marks_of_each
from rlds_bridge.formats.own_files import FILES
from rlds_bridge.formats.provenance import DOWNLOAD_RECORD, PROVENANCE, write_provenance
from rlds_bridge.formats.reader import DatasetReader
from rlds_bridge.formats.writer import FileLimits, WriteOptions
from rlds_bridge.jobs.edit import in_place
from rlds_bridge.jobs.edit.planning import EditPlan, plan_edit
from rlds_bridge.jobs.edit.request import Request, Size
from rlds_bridge.jobs.edit.selectors import Episodes
from rlds_bridge.jobs.edit.side_files import carry_marks, provenance_after
from rlds_bridge.jobs.job import worker_count
from rlds_bridge.jobs.publish import publish
from rlds_bridge.jobs.staging import Staging, open_staging
from rlds_bridge.storage.files import PathLike, local_path, location, read_json, status
from rlds_bridge.storage.trees import duplicate_file, share_file


@dataclass
class EditReport:
    """What `edit` did.

    Attributes:
        changes: Sentences on what was changed, undone or purged. Empty if there was nothing to do.
        notes: What else the user should know.
        episodes: The number that the dataset has afterwards.
    """

    changes: list[str]
    notes: list[str] = field(default_factory=list)
    episodes: int = 0


def edit(
    path: PathLike,
    function: Callable[[Episode], Episode] | None = None,
    *,
    output: PathLike | None = None,
    delete: Episodes = (),
    keep: Callable[[Episode], bool] | None = None,
    task: Mapping[int | str, str] | None = None,
    success: Mapping[int | str, bool] | None = None,
    metadata: Mapping[int | str, Mapping[str, Any]] | None = None,
    trim: Mapping[int | str, slice | tuple[int | None, int | None]] | None = None,
    trim_idle: bool = False,
    move: Mapping[int | str, str] | None = None,
    validation: float | None = None,
    seed: int = 0,
    rename: Mapping[str, str | None] | None = None,
    drop: Iterable[str] = (),
    add: Mapping[str, Any] | None = None,
    names: Mapping[str, Sequence[str]] | None = None,
    robot: str | None = None,
    resize: Size | Mapping[str, Size] | None = None,
    marks: PathLike | bool = False,
    undo: bool = False,
    purge: bool = False,
    count_pixels: bool = False,
    skip_bad: bool = False,
    overwrite: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
) -> EditReport:
    """Change an RLDS or LeRobot dataset. A kill leaves the old one or the new one, and an edit can be undone.

    Episodes have the numbers that `verify` and the viewer show before the edit: 3 is that of "train", and text may
    be "1,3", "0-9", "val:2" or "all". Images and video that stay the same are never encoded again.

    Args:
        path: The dataset's folder, or with `output` also a URL.
        function: Takes each episode, after the other changes and before renaming, and returns the new one.
            It is called from several threads, and twice for the first episode, whose result gives the schema.
        output: A folder for the result. Without one, the dataset is changed in place.
        delete: The episodes to delete.
        keep: A function that says whether to keep an episode, as stored.
        task: New instructions, by episode.
        success: True or False, by episode.
        metadata: By episode, a dict of values. A new key is added to all episodes.
        trim: By episode, the steps to keep, as (start, stop) or a slice.
        trim_idle: Cut the ends of every other episode in which the robot stands still.
        move: By episode, the split that it goes to.
        validation: The share of episodes that "val" is to have. They are drawn from "train".
        seed: The seed of that draw.
        rename: New names by key.
        drop: Keys to remove.
        add: New keys of the steps, each with the value that it has throughout.
        names: By key, the names of its dimensions.
        robot: The robot's type.
        resize: The side, or the (height, width), of every camera, or a dict of such by camera.
        marks: Apply what was marked in the viewer: True for the dataset's own marks.json, or a file.
        undo: Instead of editing, bring back the dataset from before the last edit. Episodes recorded since stay.
        purge: Delete, for good, what this edit and all earlier ones removed.
        count_pixels: In LeRobot, decode every frame, so that the cameras' statistics keep their quantiles.
        skip_bad: Believe the files where the metadata disagrees.
        overwrite: Replace an earlier result at `output`.
        dry_run: Only work out what would change.
        workers: The number of threads. By default one for each core.
    """
    request = Request(
        function=function,
        delete=delete,
        keep=keep,
        task=task,
        success=success,
        metadata=metadata,
        trim=trim,
        trim_idle=trim_idle,
        move=move,
        validation=validation,
        seed=seed,
        rename={**(rename or {}), **dict.fromkeys([drop] if isinstance(drop, str) else drop)},
        add=add or {},
        names=names or {},
        robot=robot,
        resize=resize,
    )
    if function is not None and not callable(function):
        raise ConfigError(f"The second argument is a function of an Episode; found {function!r:.80}. Use output=.")
    if output is not None and (undo or purge):
        raise ConfigError("undo and purge are about a dataset's own folder. Leave out output.")
    root = registry.find_root(path)
    registry.editor_of(registry.family_at(root))  # refuses a format that is only read
    destination = root if output is None else local_path(output)
    if not isinstance(destination, Path):
        raise ConfigError(f"{root} is not on a local disk, so it cannot be edited in place. Give --output.")
    options = WriteOptions(destination.resolve(), None, None, FileLimits(), worker_count(workers), None, count_pixels)
    job = _Edit(request, marks, skip_bad, options)
    if dry_run:
        return job.describe(registry.open_checked(root, skip_bad), undo, purge)
    if output is not None:
        return job.write_copy(registry.open_checked(root, skip_bad), overwrite)
    with in_place.locked(options.destination) as draft:
        report = job.undo(draft) if undo else job.write_in_place(draft)
        if purge:
            revisions = history.revisions(options.destination)
            freed = sum(history.forget(options.destination, revision) for revision in revisions)
            report.changes.append(f"Purge the history of {len(revisions)} edits, which frees {freed / 1e6:.1f} MB.")
    return report


@dataclass(frozen=True)
class _Edit:
    """One call of `edit`."""

    request: Request
    marks: PathLike | bool
    skip_bad: bool
    options: WriteOptions

    def describe(self, reader: DatasetReader, undo: bool, purge: bool) -> EditReport:
        plan = self._plan(reader)
        notes = plan.notes + self._editor(plan, share_file).notes
        revisions = history.revisions(self.options.destination)
        changes = [f"Undo: {line}" for revision in revisions[-1:] if undo for line in revision.changes]
        changes += [f"Purge the history of {len(revisions)} edits."] if purge else []
        return EditReport(plan.changes + changes, notes, len(plan.dataset.episodes))

    def write_copy(self, reader: DatasetReader, overwrite: bool) -> EditReport:
        plan = self._plan(reader)
        editor = self._editor(plan, duplicate_file)
        family = registry.family_at(reader.path)
        with open_staging(Staging(self.options.destination, family, overwrite), [reader]) as staging:
            editor.write(staging.draft)
            notes = plan.notes + editor.notes + carry_marks(self._waiting_marks(reader), plan, staging.draft)
            others = registry.encoder_of(family).leftovers(reader)
            lacking = [
                name
                for name in others
                if " " not in name and name != MARKS_NAME and not (staging.draft / name).exists()
            ]
            notes += leftover_notes(reader.path, lacking)
            staging.write_provenance(
                {"name": reader.name, "edits": plan.changes, **provenance_after(plan, editor, staging.draft)}
            )
            notes += publish(staging)
        return EditReport(plan.changes, notes, len(plan.dataset.episodes))

    def write_in_place(self, draft: Path) -> EditReport:
        root = self.options.destination
        reader = self._open_whole()
        plan = self._plan(reader)
        if not plan.changes:
            return EditReport([], [], reader.episode_count)
        old = reader.file_names()
        if linked := [name for name in old if os.path.islink(f"{root}/{name}")]:
            raise ConfigError(
                f"{root / linked[0]} is a symbolic link, as in a cache, so the dataset is not edited in place. "
                "Give --output."
            )
        editor = self._editor(plan, share_file)
        draft.mkdir(parents=True)
        editor.write(draft)
        notes = plan.notes + editor.notes + carry_marks(self._waiting_marks(reader), plan, draft)
        provenance = read_json(root / PROVENANCE) if (root / PROVENANCE).exists() else {}
        provenance |= provenance_after(plan, editor, draft)
        if provenance:  # no job could make these files again, so none may replace them
            write_provenance(draft, provenance | {"key": None, FILES: {}})
        side_files = [name for name in (MARKS_NAME, PROVENANCE, DOWNLOAD_RECORD) if (root / name).exists()]
        in_place.commit(root, draft, {*old, *editor.also_replaced, *side_files}, plan.changes)
        return EditReport(plan.changes, notes, len(plan.dataset.episodes))

    def undo(self, draft: Path) -> EditReport:
        root = self.options.destination
        reader = self._open_whole()
        if self._plan(reader).changes:
            raise ConfigError("An undo changes nothing else. Run it alone, and then edit again.")
        revision, later = in_place.undo_last(reader, root, draft, self.options)
        notes = [f"The {later} episodes that were recorded since stay, after the others."] if later else []
        return EditReport(
            [f"Undo: {line}" for line in revision.changes], notes, registry.open_reader(root).episode_count
        )

    def _open_whole(self) -> DatasetReader:
        """The dataset, unless a recorder has left episodes that it does not list."""
        root = self.options.destination
        reader = registry.open_checked(root, self.skip_bad)
        if waiting := reader.unsaved_files():
            raise ConfigError(
                f"{root} needs recovering before it is edited: {waiting[0]} is not in the dataset yet. "
                "Run `rlds-logger recover` on it."
            )
        return reader

    def _plan(self, reader: DatasetReader) -> EditPlan:
        marks: Mapping[int, Mark] = {}
        if self.marks:
            path = reader.path / MARKS_NAME if self.marks is True else location(self.marks)
            if not status(path):
                raise ConfigError(f"There are no marks in {path}. Make them with `rlds-bridge view --serve`.")
            (marks,) = marks_of_each(path, [reader])
        return plan_edit(reader, self.request, marks, self.options.workers)

    def _waiting_marks(self, reader: DatasetReader) -> Mapping[int, Mark]:
        """Those in the dataset's own file, unless this edit applies them."""
        path = reader.path / MARKS_NAME
        is_applied = self.marks is True or (self.marks and location(self.marks).resolve() == path.resolve())
        return {} if is_applied or not status(path) else marks_of_each(path, [reader])[0]

    def _editor(self, plan: EditPlan, share: Callable[[Path, Path], None]) -> Editor:
        return registry.editor_of(registry.family_at(plan.dataset.reader.path))(plan.dataset, self.options, share)
