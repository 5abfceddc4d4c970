import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlds_bridge as rb
from rlds_bridge.formats.rlds import tfrecord
from support.toy_data import episode, first_batch, head, ids, raw, write


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
# name: (what to make of the shard, given its bytes and its second record; the message; the episodes lost)
DAMAGE = {
    "missing": (lambda data, span: None, "records 0 to 2.* is missing.*Download", [3, 4, 5]),
    "pointer": (lambda data, span: POINTER, "records 0 to 2.*Git LFS pointer.*git lfs pull", [3, 4, 5]),
    "cut in a record": (lambda data, span: data[: span.offset + 9], "record 1.*truncated.*Download", [4, 5]),
    "cut between records": (lambda data, span: data[: span.end], "record 2.*lists 3 records, found 2", [5]),
    "empty": (lambda data, span: b"", "record 0.*truncated", [3, 4, 5]),
    "payload": (lambda data, span: flip(data, span.offset + 50), "record 1.*corrupt.*Download", [4]),
    "header": (lambda data, span: flip(data, span.offset - 8), "record 1.*corrupt.*Download", [4, 5]),
}


@pytest.fixture(params=DAMAGE)
def damaged(request, tmp_path):
    folder = write(tmp_path, [2] * 9, val=(), shard_bytes=1500)
    shard = folder / "toy-train.tfrecord-00001"
    spans = list(tfrecord.spans(shard))
    assert len(spans) == 3
    change, message, lost = DAMAGE[request.param]
    content = change(shard.read_bytes(), spans[1])
    shard.unlink() if content is None else shard.write_bytes(content)
    return folder, f"{shard.name}.*{message}.*skip_bad", [n for n in range(9) if n not in lost]


def test_reading_names_the_file_the_record_and_the_cure(damaged):
    folder, message, kept = damaged
    with pytest.raises(rb.DataError, match=message):
        list(rb.open_dataset(folder))
    with pytest.warns(UserWarning, match=f"skipped {9 - len(kept)} of 9"):
        dataset = rb.open_dataset(folder, skip_bad=True)
    assert [e.steps["action"][0, 0] for e in dataset] == kept
    assert len(dataset.skipped) == 9 - len(kept)


def test_indexing_does_too(damaged):
    folder, message, kept = damaged
    with pytest.raises(rb.DataError, match=message):
        rb.TorchRLDSDataset(rb.Pipeline(folder))
    with pytest.warns(UserWarning, match=f"skipped {9 - len(kept)} damaged"):
        dataset = rb.TorchRLDSDataset(rb.Pipeline(raw(folder, split="train", skip_bad=True)), repeat=False)
    assert dataset.dropped == {"toy": {"damaged": 9 - len(kept)}}
    assert sorted(ids(dataset)) == [(0, n, t) for n in kept for t in range(2)]
    with pytest.raises(rb.DataError, match=message):  # the cached index does not opt anyone else in
        rb.TorchRLDSDataset(rb.Pipeline(folder))


def test_a_missing_shard_is_refused_on_opening(tmp_path):
    folder = write(tmp_path)
    (folder / "toy-train.tfrecord-00001").unlink()
    with pytest.raises(rb.DataError, match="00001"):
        rb.open_dataset(folder)


def test_records_that_the_metadata_omits_are_mentioned(tmp_path):
    shard = write(tmp_path, [2]) / "toy-train.tfrecord-00000"
    shard.write_bytes(shard.read_bytes() * 2)
    with pytest.warns(UserWarning, match="bytes beyond the 1 records that dataset_info.json lists"):
        list(rb.open_dataset(shard.parent))


def test_an_image_that_does_not_decode(tmp_path):
    good, bad = episode(0, 2), episode(1, 2)
    bad.steps["observation"]["image"] = [bad.steps["observation"]["image"][0], b"\xff\xd8\xff\xe0 cut"]
    folder = rb.write_rlds(tmp_path, [good, bad], name="toy")
    with pytest.raises(rb.DataError, match=r"00000, record 1, image_primary .*step 1.*not a whole JPEG"):
        head(rb.TorchRLDSDataset(rb.Pipeline(folder)), 4)
    with pytest.warns(UserWarning, match="masked as padding"):
        batch = first_batch(rb.Pipeline(raw(folder, skip_bad=True)), repeat=False, shuffle=False)
    assert batch["observation/pad_mask_dict/image_primary"].ravel().tolist() == [True, True, True, False]


def test_nan_in_an_action(tmp_path):
    episodes = [episode(n, 3) for n in range(3)]
    episodes[1].steps["action"][2, 2] = np.nan
    folder = rb.write_rlds(tmp_path, episodes, name="toy")
    with pytest.raises(rb.DataError, match="record 1: its action holds NaN"):
        rb.TorchRLDSDataset(rb.Pipeline(folder))
    with pytest.warns(UserWarning, match="skipped 1 damaged"):
        assert np.isfinite(first_batch(rb.Pipeline(rb.Source(folder, skip_bad=True)))["action"]).all()


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 10**4), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_malformed_record_with_a_valid_checksum_gives_only_our_error(tmp_path_factory, edits):
    shard = write(tmp_path_factory.mktemp("data"), [2], val=()) / "toy-train.tfrecord-00000"
    payload = bytearray(shard.read_bytes()[12:-4])
    for at, byte in edits:
        payload[at % len(payload)] = byte
    shard.write_bytes(b"".join(tfrecord.frame(len(payload), [bytes(payload)])))
    with contextlib.suppress(rb.DataError):
        assert len(np.asarray(rb.open_dataset(shard.parent)[0].steps["observation"]["image"])) == 2
