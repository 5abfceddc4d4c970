"""Our MP4 tables, decoder and joiner, with FFmpeg's own demuxer and decoder as the oracle."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.formats.mp4.clips import Clip
from rlds_bridge.formats.mp4.joining import write_joined
from rlds_bridge.formats.mp4.seeking import is_spliced, unreachable_steps
from rlds_bridge.formats.mp4.video import Video
from support.lerobot_sets import rows_by_pointers
from support.marked_frames import picture
from support.published_video import CAMERA, OPEN_GOPS, cut_from_one_video, video_of

ENCODERS = {
    "av1": ("libsvtav1", {"g": "2", "preset": "12"}),
    "av1, long groups": ("libsvtav1", {"g": "17", "preset": "12"}),
    "h264, reordered": ("libx264", {"g": "12", "x264-params": "bframes=3:b-adapt=0:scenecut=0"}),
    "hevc, open groups": ("libx265", {"g": "9", "x265-params": "log-level=0:b-adapt=0:scenecut=0:pools=none"}),
    "mpeg4, as OpenCV writes": ("mpeg4", {"g": "7"}),
}


def write(path, encoder, count=40, sound=False, first=0, **container_options):
    with av.open(str(path), "w", options=container_options) as container:
        audio = container.add_stream("aac", 8000) if sound else None
        stream = container.add_stream(encoder[0], Fraction(30000, 1001), options=encoder[1])
        stream.height, stream.width, stream.pix_fmt = 64, 96, "yuv420p"
        for t in range(count):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture(t)), "rgb24")
            frame.pts = first + t
            container.mux(stream.encode(frame))
            if audio:
                silence = av.AudioFrame.from_ndarray(np.zeros((2, 267), np.float32), "fltp", "stereo")
                silence.sample_rate, silence.pts = 8000, 267 * t
                container.mux(audio.encode(silence))
        container.mux(stream.encode(None))
    return path


def played(path):
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], np.array([frame.to_ndarray(format="rgb24") for frame in frames])


@pytest.mark.parametrize("options", [{}, {"sound": True, "first": 6, "movflags": "faststart"}], ids=["plain", "sound"])
@pytest.mark.parametrize("name", ENCODERS)
def test_any_frames_in_any_order_equal_ffmpegs(name, options, tmp_path):
    video = Video(write(tmp_path / "a.mp4", ENCODERS[name], **options))
    seconds, pixels = played(video.path)
    np.testing.assert_allclose(video.track.seconds, seconds, atol=1e-4)
    for numbers in ([*range(40)], [39, 0, 0, 17, 18, 16, 30], *([t] for t in range(40))):
        np.testing.assert_array_equal(list(video.decode(numbers)), pixels[numbers])


@pytest.mark.parametrize("name", ENCODERS)
def test_clips_cut_anywhere_join_without_loss(name, tmp_path):
    video = Video(write(tmp_path / "a.mp4", ENCODERS[name], sound=True))
    cuts = [(0, 5), (23, 17), (0, 1), (14, 9)] if "open" not in name else [(0, 40), (0, 40)]
    clips = [Clip.of(video.path, video.track, *cut) for cut in cuts]
    write_joined(tmp_path / "b.mp4", clips, Fraction(15, 4))
    (seconds, joined), pixels, start = played(tmp_path / "b.mp4"), played(video.path)[1], 0
    np.testing.assert_allclose(seconds, np.arange(sum(map(len, clips))) / 3.75, atol=1e-9)
    for clip, (first, count) in zip(clips, cuts, strict=True):
        np.testing.assert_array_equal(joined[start + clip.lead :][:count], pixels[first : first + count])
        start += len(clip)


def test_files_that_cannot_be_read_say_why(tmp_path):
    whole = write(tmp_path / "a.mp4", ENCODERS["av1"], movflags="faststart").read_bytes()
    (tmp_path / "cut.mp4").write_bytes(whole[:-100])
    (tmp_path / "killed.mp4").write_bytes(write(tmp_path / "b.mp4", ENCODERS["av1"]).read_bytes()[:2000])
    write(tmp_path / "parts.mp4", ENCODERS["av1"], movflags="frag_keyframe+empty_moov")
    for name, words in {"cut": "truncated", "killed": "claims", "parts": "fragmented.*-c copy"}.items():
        with pytest.raises(rb.DataError, match=f"{name}.mp4 is not a whole MP4.*{words}"):
            Video(tmp_path / f"{name}.mp4").track  # noqa: B018


@pytest.mark.parametrize("name", OPEN_GOPS)
def test_open_gops_merge_into_files_that_play_through(name, tmp_path):
    spans = [range(7), range(7, 23), range(37, 38), range(59, 76)]
    source = cut_from_one_video(tmp_path / "cut", spans, OPEN_GOPS[name])
    assert any(unreachable_steps(frames) for frames in cameras(source)) == ("no B-frames" not in name)
    rb.merge([source, source], out := tmp_path / "out")
    assert [row[CAMERA] for row in rows_by_pointers(out)] == [mark for span in spans for mark in span] * 2
    assert not any(is_spliced(frames) or unreachable_steps(frames) for frames in cameras(out))


def test_a_splice_is_found_and_a_merge_takes_it_apart(tmp_path):
    root = cut_from_one_video(tmp_path / "cut", [range(46), range(49, 64)], OPEN_GOPS["hevc"])
    video = Video(shutil.copy(video_of(root), tmp_path / "whole.mp4"))
    clips = [Clip.of(video.path, video.track, 0, 46), Clip.of(video.path, video.track, 9, 15)]
    write_joined(video_of(root), clips, Fraction(10))
    assert [is_spliced(frames) for frames in cameras(root)] == [False, True]
    rb.merge([root], tmp_path / "out")
    assert [main(["verify", str(path)]) for path in (root, tmp_path / "out")] == [1, 0]
    assert [row[CAMERA] for row in rows_by_pointers(tmp_path / "out")] == [*range(46), *range(9, 24)]


def cameras(root):
    return [episode.steps["observation"]["images"]["front"] for episode in rb.open_dataset(root)]
