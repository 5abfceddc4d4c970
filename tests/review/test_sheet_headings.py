import pytest
from PIL import ImageDraw

import rlds_bridge as rb
from support.toy_data import write


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({"window": 2}, ["t-1", "t"]),
        ({"observation_offsets": [-2, 0, 1]}, ["t-2", "t", "t+1"]),
        ({"observation_offsets": [-50, 0]}, ["padding", "t"]),
    ],
)
def test_a_column_is_headed_by_its_offset(tmp_path, monkeypatch, options, times):
    texts = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda self, place, text, ink: texts.append(text))
    dataset = rb.NumpyDataset(rb.Pipeline([write(tmp_path)], **options), batch_size=8, shuffle=False)
    rb.contact_sheet(next(iter(dataset)))
    assert [text for text in texts if text.startswith("primary")] == [f"primary {time}" for time in times]
