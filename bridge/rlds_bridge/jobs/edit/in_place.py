"""Changing a dataset in its own folder, and undoing that."""

import contextlib
import os
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from rlds_bridge.core.errors import ConfigError
from rlds_bridge.formats import history, registry
from rlds_bridge.formats.editor import EditedDataset, Kept
from rlds_bridge.formats.identity import Identities
from rlds_bridge.formats.marks import MARKS_NAME, read_marks, write_marks
from rlds_bridge.formats.own_files import describe_file, describe_files
from rlds_bridge.formats.reader import DatasetReader, EpisodeRef
from rlds_bridge.formats.writer import EpisodeChanges, WriteOptions
from rlds_bridge.storage.replacement import INCOMING, Replacement, replace_files, settle
from rlds_bridge.storage.trees import files_under, make_folders, share_file
from rlds_bridge.storage.writer_lock import writer_lock


@contextlib.contextmanager
def locked(root: Path) -> Iterator[Path]:
    """Keep every other writer out of a dataset's folder. Gives the place for a draft, which is removed if unused."""
    with writer_lock(root):
        if settle(root):
            raise ConfigError(
                f"The last change of {root} was interrupted after it had taken effect, and is now finished. Episodes "
                "may have other numbers than you think. Check them, and run this command again if it is still needed."
            )
        history.finish_forgetting(root)
        try:
            yield root / INCOMING
        finally:
            settle(root)


def commit(root: Path, draft: Path, old: Collection[str], changes: list[str]) -> history.Revision:
    """Make the draft the dataset, and keep the old files as a revision."""
    revision = history.begin_revision(root, changes, describe_files(draft))
    _replace(root, draft, old, revision.folder)
    return revision


def undo_last(reader: DatasetReader, root: Path, draft: Path, options: WriteOptions) -> tuple[history.Revision, int]:
    """Bring back the dataset from before the last edit. Returns that edit, and how many later episodes stay."""
    revisions = history.revisions(root)
    if not revisions:
        raise ConfigError(f"{root} has no edit to undo: none was made in place, or its history was purged.")
    revision = revisions[-1]
    before = root / revision.folder
    intact = _intact_files(root, revision)
    later = [episode for episode in reader.episodes() if _name_in(root, episode) not in revision.files]
    going = {*reader.file_names(), *intact}
    draft.mkdir(parents=True)
    names = files_under(before)
    if going != intact:
        _write_with_later_episodes(reader, later, revision, intact, draft, options)
        names = sorted(set(names).difference(registry.open_reader(before).file_names()))
    make_folders(draft, names)
    for name in names:
        is_users_now = name not in going and (root / name).exists()  # such as a card that they have edited since
        if not (is_users_now or (draft / name).exists()):
            share_file(before / name, draft / name)
    if (root / MARKS_NAME).exists() and MARKS_NAME not in intact:
        _keep_later_marks(root, before, draft)
        going.add(MARKS_NAME)
    history.note_change(root)
    _replace(root, draft, going, revision.tombstone)
    history.finish_forgetting(root)
    return revision, len(later)


def _intact_files(root: Path, revision: history.Revision) -> set[str]:
    """The files that are still as an edit left them."""
    present = (name for name in revision.files if (root / name).exists())
    return {name for name in present if describe_file(root / name) == revision.files[name]}


def _write_with_later_episodes(
    reader: DatasetReader,
    later: list[EpisodeRef],
    revision: history.Revision,
    intact: set[str],
    draft: Path,
    options: WriteOptions,
) -> None:
    """Write the old dataset, and after it what was recorded since. Raises if anything else has changed."""
    root = Path(str(reader.path))
    before = registry.open_reader(root / revision.folder)
    editor = registry.editor_of(registry.family_at(root))
    changed = sorted(name for name in revision.files.keys() & set(reader.file_names()) if name not in intact)
    changed = [name for name in changed if not (later and name.endswith(".json"))]  # those list the later episodes
    if changed or not later or not editor.adds_shards or before.schema != reader.schema:
        reason = (
            f"{root / changed[0]} has changed" if changed else "episodes were added that the old dataset cannot take"
        )
        raise ConfigError(
            f"Since the last edit, {reason}, and an undo would lose that. To get the old dataset as a copy, run "
            f"`rlds-bridge merge {shlex.quote(str(before.path))} -o DST`."
        )
    episodes = [Kept(episode, episode.split) for episode in (*before.episodes(), *later)]
    splits = list(dict.fromkeys(kept.split for kept in episodes))
    restored = EditedDataset(
        reader=before,
        episodes=sorted(episodes, key=lambda kept: splits.index(kept.split)),
        changes=EpisodeChanges(schema=before.schema, apply=lambda episode: None),
        changed=(),
        labels=None,
        rename={},
    )
    editor(restored, options, share_file).write(draft)


def _keep_later_marks(root: Path, before: Path, draft: Path) -> None:
    """Give the draft the marks that it had, and over them those that were made since."""
    marks = read_marks(before / MARKS_NAME) if (before / MARKS_NAME).exists() else {}
    identities = Identities(registry.open_reader(draft))
    for listed, mark in read_marks(root / MARKS_NAME).items():
        number = identities.find(listed)
        marks[listed if number is None else identities.listed_as(number)] = mark
    write_marks(draft / MARKS_NAME, marks)


def _name_in(root: Path, episode: EpisodeRef) -> str:
    return str(episode.shard.path).removeprefix(f"{root}/")


def _replace(root: Path, draft: Path, old: Collection[str], keep_in: str) -> None:
    for name in files_under(draft):
        # Indexes know a file by its name, size and time, all of which a renumbered shard may share with the one before.
        with contextlib.suppress(OSError):
            if not (name in old and os.path.samefile(f"{draft}/{name}", f"{root}/{name}")):
                os.utime(f"{draft}/{name}")
    marker = registry.FORMATS[registry.family_at(root)].marker
    replace_files(root, draft, Replacement(sorted(old), marker, keep_in))
