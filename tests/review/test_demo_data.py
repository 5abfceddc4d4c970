import pytest

import rlds_bridge as rb


def contents(folder):
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in folder.iterdir()}


def test_writing_the_demo_again_touches_nothing(tmp_path):
    folder = rb.write_demo_dataset(tmp_path / "demo", 3)
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    assert rb.write_demo_dataset(str(folder), 3) == folder
    assert contents(folder) == before
    tasks = [episode.steps["language_instruction"][0] for episode in rb.open_dataset(folder)]
    assert tasks == [b"reach the red dot", b"reach the green dot", b"reach the blue dot"]


def test_another_dataset_of_the_same_name_is_not_overwritten(tmp_path):
    demo = rb.open_dataset(rb.write_demo_dataset(tmp_path / "demo", 2))
    folder = rb.write_rlds(tmp_path / "other", [demo[1], demo[0]], name="reach")
    before = contents(folder)
    with pytest.raises(rb.ConfigError, match="nothing is overwritten"):
        rb.write_demo_dataset(folder, 2)
    assert contents(folder) == before
