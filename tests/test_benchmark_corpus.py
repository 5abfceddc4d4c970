"""benchmarks/corpus.py, on generated videos and with fewer episodes."""

import io
from dataclasses import replace

import av
import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import corpus
import pretraining
import rlds_bridge as rb
from rlds_bridge import octo


def write_video(path, levels):
    """One flat frame for each grey level."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=48)
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8))))
        container.mux(stream.encode())


@pytest.fixture
def videos(tmp_path, monkeypatch):
    small = {name: replace(dataset, episodes=2, length=3) for name, dataset in corpus.CORPUS.items()}
    monkeypatch.setattr(corpus, "CORPUS", small)
    write_video(tmp_path / "videos/a.mp4", [30, 60, 90])
    write_video(tmp_path / "videos/below/b.MKV", [150, 210])
    (tmp_path / "videos/notes.txt").write_text("not a video")
    return tmp_path / "videos"


def test_the_corpus_holds_the_footage_in_order_and_then_again(videos, tmp_path):
    corpus.main([str(videos), str(tmp_path / "corpus"), "--repeat", "2"])

    stored = rb.open_dataset(tmp_path / "corpus/fractal20220817_data/1.0.0")
    cameras = [episode.steps["observation"]["image"] for episode in stored]
    levels = [frame.mean() for camera in cameras for frame in camera]
    assert levels == pytest.approx([30, 60, 90, 150, 210, 30] * 2, abs=5)
    first = Image.open(io.BytesIO(cameras[0].encoded(0)))
    at_95 = io.BytesIO()
    first.save(at_95, "JPEG", quality=95)
    assert (first.format, first.size) == ("JPEG", (256, 256))
    assert first.quantization == Image.open(at_95).quantization


@pytest.mark.filterwarnings("ignore:.*does not vary")
def test_tfds_and_the_loader_benchmark_read_the_corpus(videos, tmp_path):
    corpus.main([str(videos), str(tmp_path / "corpus")])

    for name in pretraining.NAMES:
        episodes = tfds.builder_from_directory(tmp_path / "corpus" / name / "1.0.0").as_dataset(split="train")
        flags = [[bool(step["is_last"]) for step in episode["steps"]] for episode in episodes]
        assert flags == [[False, False, True]] * 2
    batch = next(pretraining.mixture(octo, octo, str(tmp_path / "corpus"), batch_size=16).iterator())
    assert {name.decode() for name in batch["dataset_name"]} == set(pretraining.NAMES)
    assert batch["observation"]["image_primary"].shape == (16, 2, 256, 256, 3)


def write_sound(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))


@pytest.mark.parametrize(
    ("spoil", "folder", "message"),
    [
        (lambda _: None, "absent", "absent is not a folder"),
        (lambda videos: (videos / "empty").mkdir(), "empty", "empty holds no video"),
        (lambda videos: (videos / "z.mp4").write_text("torn"), ".", "z.mp4 cannot be decoded"),
        (lambda videos: write_sound(videos / "z.mkv"), ".", "z.mkv has no frames"),
    ],
)
def test_unusable_footage_is_named_and_nothing_is_written(spoil, folder, message, videos, tmp_path):
    spoil(videos)
    with pytest.raises(SystemExit, match=message):
        corpus.main([str(videos / folder), str(tmp_path / "corpus")])
    assert not (tmp_path / "corpus").exists()
