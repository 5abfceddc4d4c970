"""Whatever a source has is in the result, or is named in the report."""

import base64
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rlds_bridge as rb
from support.lerobot_sets import edit_info, make, meta

ROWS = "data/chunk-000/file-000.parquet"


def add_column(root, name, values, dtype=None):
    pq.write_table(pq.read_table(root / ROWS).append_column(name, pa.array(values)), root / ROWS)
    if dtype:
        edit_info(root, features={**meta(root)["features"], name: {"dtype": dtype, "shape": [1], "names": None}})


def with_subtasks(root, texts, indices):
    make(root, (len(indices),))
    add_column(root, "subtask_index", indices, "int64")
    pq.write_table(pa.table({"subtask_index": range(len(texts)), "subtask": texts}), root / "meta/subtasks.parquet")
    return root


def test_subtasks_are_kept_and_renumbered(tmp_path):
    a = with_subtasks(tmp_path / "a", ["reach", "lift"], [0, 1])
    b = with_subtasks(tmp_path / "b", ["pour", "reach"], [0, -1, 1])
    assert rb.merge([a, b], out := tmp_path / "out").notes == []
    assert pq.read_table(out / "meta/subtasks.parquet")["subtask"].to_pylist() == ["reach", "lift", "pour"]
    assert pq.read_table(out / ROWS)["subtask_index"].to_pylist() == [0, 1, 2, -1, 0]
    assert "meta/subtasks.parquet" in rb.convert(a, tmp_path / "rlds", workers=1).notes[-1]
    (b / "meta/subtasks.parquet").unlink()
    with pytest.raises(rb.DataError, match="subtask_index 0, which its meta/subtasks.parquet does not list"):
        rb.merge([a, b], tmp_path / "colliding")


def test_files_columns_and_fields_are_named(tmp_path):
    root = make(tmp_path / "a", (2,))
    add_column(root, "force", [1, 2])
    edit_info(root, operator="Ada")
    (root / "meta/calibration.json").write_text("{}")
    for report in (rb.merge([root], tmp_path / "merged"), rb.convert(root, tmp_path / "rlds", workers=1)):
        for name in ("meta/calibration.json", "operator in meta/info.json", "the column force"):
            assert name in report.notes[-1]
    root = tmp_path / "a-rlds"
    (root / "LICENSE").write_text("")
    info = json.loads((root / "dataset_info.json").read_text())
    (root / "dataset_info.json").write_text(json.dumps({**info, "citation": "Ada, 1843"}))
    for report in (rb.merge([root], tmp_path / "resharded"), rb.convert(root, tmp_path / "b", fps=10, workers=1)):
        assert f"Left out of {root}: LICENSE, citation in dataset_info.json." in report.notes


def test_nested_and_mixed_episode_metadata_is_kept(tmp_path):
    root = make(tmp_path / "a", (1, 1), format="lerobot-v2.1")
    extras = [
        {"scene": {"focal": 5}, "mixed": 3, "count": True, "parts": [{"end": 1}], "ragged": [[1], [2, 3]]},
        {"scene": {"focal": 5.5}, "mixed": "x", "count": 7, "parts": [], "ragged": [[1]]},
    ]
    path = root / "meta/episodes.jsonl"
    lines = [json.loads(line) | own for line, own in zip(path.read_text().splitlines(), extras, strict=True)]
    path.write_text("\n".join(map(json.dumps, lines)))
    rb.merge([root], tmp_path / "merged")
    rb.convert(root, tmp_path / "rlds", workers=1)
    for name in ("a", "merged", "rlds"):
        found = [episode.metadata for episode in rb.open_dataset(tmp_path / name)]
        assert [(own["scene"]["focal"], own["mixed"], own["count"]) for own in found] == [(5, b"3", 1), (5.5, b"x", 7)]
        for key in ("parts", "ragged"):
            assert [json.loads(own[key]) for own in found] == [own[key] for own in extras]


def test_raw_bytes_stay_in_rlds_and_are_base64_in_lerobot(tmp_path):
    root = make(tmp_path / "a", (2,))
    blobs = [b"\xff\x00", b"plain"]
    add_column(root, "blob", blobs, "binary")
    rb.convert(root, tmp_path / "rlds", workers=1)
    assert rb.open_dataset(tmp_path / "rlds")[0].steps["blob"].tolist() == blobs
    reports = {
        "merged": rb.merge([root], tmp_path / "merged"),
        "back": rb.convert(tmp_path / "rlds", tmp_path / "back", workers=1),
    }
    for name, report in reports.items():
        assert any("blob is stored as Base64" in note for note in report.notes)
        assert list(map(base64.b64decode, rb.open_dataset(tmp_path / name)[0].steps["blob"])) == blobs


def test_integer_depth_past_16_bits_becomes_metres(tmp_path):
    depth = np.array([5, 70_000, -1], np.int32).repeat(48).reshape(3, 6, 8, 1)
    episode = rb.Episode({"observation": {"depth": depth}, "action": np.ones(3)})
    source = rb.write_rlds(tmp_path / "rlds", [episode], name="deep")
    recipe = rb.Recipe(action=["action"], depth={"primary": "observation/depth"})
    report = rb.convert(source, tmp_path / "out", fps=10, recipe=recipe, workers=1)
    assert any("stored as metres" in note for note in report.notes)
    stored = rb.open_dataset(tmp_path / "out")[0].steps["observation"]["images"]["depth"]
    np.testing.assert_array_equal(np.rint(np.array(list(stored)) * 1000), depth)
