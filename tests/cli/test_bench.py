"""`rlds-bridge bench`. What it says of real runs is checked only where no timing decides it."""

import re

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.pipeline.bottleneck import Run, StoredCamera, diagnose
from support.lerobot_sets import make
from support.toy_data import write

JPEG = StoredCamera("image_primary", "JPEG", (256, 256), (256, 256))
LARGE_JPEG = JPEG._replace(size=(720, 1280))
PNG = JPEG._replace(kind="PNG")


def bench(capsys, *arguments):
    status = main(["bench", *map(str, arguments), "--seconds", "0.05"])
    captured = capsys.readouterr()
    return captured.err if status else captured.out


def test_it_reports_the_stored_images_the_stages_and_a_bottleneck(tmp_path, capsys):
    steps = {"observation": {"image": np.zeros((3, 40, 50, 3), np.uint8)}, "action": np.zeros((3, 2), np.float32)}
    schema = rb.Schema(
        {"observation": {"image": rb.ImageSpec((40, 50, 3), format="jpeg")}, "action": rb.TensorSpec((2,))}
    )
    jpeg = rb.write_rlds(tmp_path / "jpeg", [rb.Episode(steps)], name="jpeg", schema=schema)
    out = bench(capsys, jpeg, write(tmp_path), make(tmp_path / "video"), "--camera", "primary=6x8")
    assert re.match(r"[\d,]+ samples/s in batches of 64", out)
    assert set(re.findall(r"image_primary: \S+ (\w+), loaded as 6x8", out)) == {"PNG", "JPEG", "video"}
    assert "40x50 JPEG" in out and "Bottleneck: " in out
    assert sum(map(int, re.findall(r"^  \w+ +(\d+)%$", out, re.MULTILINE))) == pytest.approx(100, abs=3)


def test_the_default_cameras_are_those_of_octo_that_the_data_has(tmp_path, capsys):
    out = bench(capsys, write(tmp_path, wrist=False), "--batch-size", 300, "--no-augment", "--no-goal", "--step-ms", 1)
    assert "loaded as 256x256" in out and "wrist" not in out and "The loop waited" in out


def test_damaged_images_are_named_or_passed_over(tmp_path, capsys):
    steps = {"observation": {"image": [b"\xff\xd8\xff cut"] * 3}, "action": np.zeros((3, 2), np.float32)}
    schema = rb.Schema(
        {"observation": {"image": rb.ImageSpec((8, 8, 3), format="jpeg")}, "action": rb.TensorSpec((2,))}
    )
    path = rb.write_rlds(tmp_path, [rb.Episode(steps)], name="toy", schema=schema)
    assert "record 0" in bench(capsys, path, "--camera", "primary=8")
    assert "Bottleneck: " in bench(capsys, path, "--camera", "primary=8", "--skip-bad")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--camera", "primry=8"], "Did you mean 'primary'"),
        (["--camera", "primary=0"], "whole pixels"),
        (["--batch-size", "0"], "1 or more"),
        (["--step-ms", "-1"], "0 or more"),
        (["--mix", "rtx"], "is not a folder"),
    ],
)
def test_mistakes(tmp_path, capsys, arguments, words):
    assert words in bench(capsys, write(tmp_path), *arguments)


def measured(waited=1.0, own_cores=0.1, cameras=(JPEG,), stages=(), **settings):
    seconds = {"samples": 0.02, "fetch": 0.05, "decode": 0.6, "augment": 0.3, "transforms": 0, "batch": 0.02}
    return Run(rb.Timings(1.0, waited, seconds | dict(stages)), own_cores, cameras, **settings)


@pytest.mark.parametrize(
    ("run", "bottleneck", "first_change"),
    [
        (measured(), "decoding", 'device="cuda"'),
        (measured(cameras=[JPEG, PNG]), "decoding", "as JPEGs"),
        (measured(cameras=[PNG], is_on_gpu=True), "decoding", "as JPEGs"),
        (measured(cameras=[LARGE_JPEG]), "decoding", "reduced_decode=True"),
        (measured(cameras=[LARGE_JPEG], has_reduced_decode=True), "decoding", "at the size you train on"),
        (measured(stages={"augment": 2}), "augmenting", 'device="cuda"'),
        (measured(stages={"fetch": 2}), "reading the files", "Blocks()"),
        (measured(stages={"fetch": 2}, has_blocks=True), "reading the files", "SSD"),
        (measured(stages={"fetch": 2}, has_blocks=True, is_remote=True), "reading the files", "DiskCache"),
        (measured(own_cores=0.95), "training process", "larger batches"),
        (measured(own_cores=0.95, has_other_decoders=False), "decoding", 'device="cuda"'),
    ],
)
def test_the_advice_fits_the_run(run, bottleneck, first_change):
    found = diagnose(run)
    assert bottleneck in found.bottleneck and first_change in found.changes[0]


def test_a_loader_that_keeps_up_needs_no_change():
    assert diagnose(measured(waited=0.02)) == ("the training step. The loader keeps up", [])
