import warnings

import numpy as np
import pytest
import tensorflow as tf
from torch.utils.data import DataLoader

import rlds_bridge as rb


def samples():
    task = {"language_instruction": [b"pick", "größe".encode(), b"\xff"]}
    return tf.data.Dataset.from_tensor_slices({"action": np.eye(3, dtype=np.float32), "task": task})


@pytest.mark.parametrize("batched", [False, True])
def test_text_becomes_str_and_collates(batched):
    dataset = rb.TorchRLDSDataset(samples().batch(3) if batched else samples())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*not writable")
        (batch,) = DataLoader(dataset, None if batched else 3)
    assert batch["task"]["language_instruction"] == ["pick", "größe", "\ufffd"]
    assert batch["action"].tolist() == np.eye(3).tolist()
    assert len(dataset) == (1 if batched else 3)


def test_len_of_an_endless_pipeline():
    endless = samples().repeat()
    with pytest.raises(TypeError, match="length="):
        len(rb.TorchRLDSDataset(endless))
    assert len(rb.TorchRLDSDataset(endless, length=77)) == 77
    batched = endless.batch(16).ignore_errors()
    for dataset in (endless, batched):
        dataset.dataset_statistics = {"a": {"num_transitions": np.array(600)}, "b": {"num_transitions": np.array(400)}}
    assert [len(rb.TorchRLDSDataset(endless, train)) for train in (True, False)] == [950, 50]
    assert len(rb.TorchRLDSDataset(batched)) == 60


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:Got pickle error")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_workers_are_refused(context):
    batches = DataLoader(rb.TorchRLDSDataset(samples()), num_workers=1, multiprocessing_context=context, timeout=100)
    with pytest.raises(rb.ConfigError, match="num_workers=0"):
        next(iter(batches))


def test_gpus_are_hidden_or_the_user_is_told_how(monkeypatch):
    dataset, calls = samples(), []
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["GPU:0"])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *arguments: calls.append(arguments))
    rb.TorchRLDSDataset(dataset)
    assert calls == [([], "GPU")]

    def too_late(*_):
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "set_visible_devices", too_late)
    with pytest.warns(UserWarning, match="before you build"):
        rb.TorchRLDSDataset(dataset)
