"""LeRobot datasets whose episodes all lie in one encoding, as other tools leave them."""

import struct
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rlds_bridge as rb
from support.marked_frames import picture

CAMERA = "observation.images.front"
_X265 = "log-level=0:b-adapt=0:scenecut=0:pools=none:frame-threads=1"
_X264 = "b-adapt=0:scenecut=0:threads=1"
OPEN_GOPS = {
    "hevc, as LeRobot encodes": ("libx265", {"g": "2", "crf": "10", "x265-params": _X265}),
    "hevc": ("libx265", {"g": "9", "crf": "10", "x265-params": _X265}),
    "hevc, no B-frames": ("libx265", {"g": "5", "crf": "10", "x265-params": f"{_X265}:bframes=0"}),
    "h264": ("libx264", {"g": "12", "crf": "10", "x264-params": f"{_X264}:open-gop=1"}),
    "h264, short": ("libx264", {"g": "2", "crf": "10", "x264-params": f"{_X264}:open-gop=1"}),
}
CLOSED_GOPS = ("libx264", {"g": "12", "crf": "10", "x264-params": _X264})
MATRICES = {"90": (0, 1, -1, 0), "180": (-1, 0, 0, -1), "270": (0, -1, 1, 0), "mirror": (-1, 0, 0, 1)}


def write_video(path, count, encoder=CLOSED_GOPS, fps=10, size=(64, 96), matrix=None, **tags):
    """Frame n shows the mark n. Tags change how the same planes are to be read."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(encoder[0], Fraction(fps), options=encoder[1])
        stream.height, stream.width, stream.pix_fmt = *size, "yuv420p"
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for n in range(count):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture(n, size)), "rgb24")
            frame = frame.reformat(format="yuv420p")
            frame.pts = n
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    if matrix:
        a, b, c, d = (value << 16 for value in matrix)
        content = bytearray(path.read_bytes())
        struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, a, b, 0, c, d)
        path.write_bytes(content)
    return path


def video_of(root):
    return root / f"videos/{CAMERA}/chunk-000/file-000.mp4"


def cut_from_one_video(root, spans, encoder=CLOSED_GOPS, fps=10, **video):
    """A dataset whose episodes are these spans of one video. Each row's action is the mark of its frame."""
    episodes = [
        rb.Episode({"observation": {"front": np.zeros((len(span), 64, 96, 3), np.uint8)}, "action": np.float32(span)})
        for span in spans
    ]
    source = rb.write_rlds(root.with_name(f"{root.name}-rlds"), episodes, name="cut")
    rb.convert(source, root, fps=float(fps), cameras="h264", raw=True, workers=1)
    write_video(video_of(root), max(span.stop for span in spans), encoder, fps, **video)
    path = root / "meta/episodes/chunk-000/file-000.parquet"
    rows = pq.read_table(path).to_pylist()
    for row, span in zip(rows, spans, strict=True):
        row[f"videos/{CAMERA}/from_timestamp"] = float(span.start / fps)
        row[f"videos/{CAMERA}/to_timestamp"] = float(span.stop / fps)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return root
