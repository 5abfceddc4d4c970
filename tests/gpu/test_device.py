"""`device="cuda"` beside the CPU's path. Tests that take `gpu` run on a simulated GPU or on a real one."""

import copy
import gc
import itertools
import os
import pickle
import sys
import warnings
from dataclasses import replace

import fsspec
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge.core.errors import DataChangedError
from rlds_bridge.core.tree import flatten
from rlds_bridge.images.cuda.nvjpeg import Status
from support.jpegs import damaged_images, encoded, odd_images, picture
from support.toy_data import head

COLOUR = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
CAMERAS = [rb.Camera("primary", (24, 24), [rb.RandomResizedCrop(), *COLOUR]), rb.Camera("wrist", (12, 16), COLOUR)]
PLAIN = [rb.Camera("primary", (24, 24))]


def write(folder, images, *, format="jpeg", wrist=False, depth=False, length=4):
    """A dataset whose primary camera has these stored images."""
    camera = rb.ImageSpec((None, None, 3), "uint8", format)
    specs = {"image": camera}
    columns = {"image": images}
    if wrist:
        specs["wrist_image"] = camera
        columns["wrist_image"] = images[::-1]
    if depth:
        specs["depth"] = rb.ImageSpec((24, 24, 1), "uint16")
        columns["depth"] = np.array([picture(seed)[..., :1] for seed in range(len(images))], np.uint16)
    episodes = []
    for first in range(0, len(images), length):
        observation = {key: column[first : first + length] for key, column in columns.items()}
        action = np.random.default_rng(first).random((len(observation["image"]), 2), np.float32)
        episodes.append(rb.Episode({"observation": observation, "action": action}))
    schema = rb.Schema({"observation": specs, "action": rb.TensorSpec((2,), "float32")})
    return rb.write_rlds(folder, episodes, name=folder.name, schema=schema, shard_bytes=5000)


def source(path, **options):
    return rb.Source(path, split="train", validation_split="train", **options)


def jpegs(count, *size, first=0):
    return [encoded(picture(seed, *size)) for seed in range(first, first + count)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write(tmp_path_factory.mktemp("data") / "plain", jpegs(12), wrist=True)


@pytest.fixture(scope="module")
def octo(plain):
    return rb.Pipeline([source(plain)], cameras=CAMERAS, window=2, horizon=2, goal=rb.Goal())


def on_gpu(pipeline, batch_size=4, **options):
    return rb.TorchRLDSDataset(pipeline, batch_size=batch_size, device="cuda", **options)


def assert_alike(found, expected, device_type, tolerance=2.5):
    """Each image is within a mean of `tolerance` grey levels, a black one is black, and all else is equal."""
    assert len(found) == len(expected) > 0
    for ours, theirs in zip(map(flatten, found), map(flatten, expected), strict=True):
        assert list(ours) == list(theirs)
        for key, value in ours.items():
            if not torch.is_tensor(theirs[key]):
                assert value == theirs[key]
                continue
            wanted = theirs[key].cpu()
            assert (value.device.type, value.dtype, value.shape) == (device_type, wanted.dtype, wanted.shape), key
            assert value.is_contiguous()
            if value.dtype == torch.uint8 and tolerance:
                errors = (value.cpu().float() - wanted).abs().mean((-3, -2, -1))
                assert (errors <= tolerance * wanted.flatten(-3).any(-1)).all(), (key, errors)
            else:
                assert torch.equal(value.cpu(), wanted), key


def compare(pipeline, device_type, batches=2, batch_size=4, tolerance=2.5, **options):
    """`batches` of None is a whole pass."""
    found = head(on_gpu(pipeline, batch_size, **options), batches)
    expected = head(rb.TorchRLDSDataset(pipeline, batch_size=batch_size, **options), batches)
    assert_alike(found, expected, device_type, tolerance)
    return found


def test_octos_settings_give_the_cpus_batches(gpu, octo):
    compare(octo, gpu)


def test_a_mixture_of_sizes_formats_and_missing_cameras(gpu, plain, tmp_path):
    sizes = write(tmp_path / "sizes", jpegs(4, 30, 41) + jpegs(4, 17, 24, first=4))
    pngs = write(tmp_path / "pngs", [encoded(picture(seed), "PNG") for seed in range(4)], format="png", depth=True)
    sources = [source(plain), source(sizes, bgr=True), source(pngs)]
    pipeline = rb.Pipeline(
        sources, cameras=CAMERAS, depth=[rb.Camera("primary", (8, 8))], image_dropout=rb.ImageDropout(0.3)
    )
    batches = compare(pipeline, gpu, None, 7, repeat=False)
    assert len({name for batch in batches for name in batch["dataset_name"]}) == 3


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("video")
    pytest.importorskip("av")
    steps = {"observation": {"image": np.array([picture(seed, 64, 64) for seed in range(4)])}}
    frames = rb.write_rlds(
        tmp_path / "frames", [rb.Episode(steps | {"action": np.eye(4, 2, dtype="f")})], name="frames"
    )
    rb.convert(frames, tmp_path / "video", fps=10)
    return tmp_path / "video"


def test_video_joins_the_batch(gpu, plain, video):
    compare(rb.Pipeline([source(plain), source(video)], cameras=PLAIN), gpu, None, 8, repeat=False)


@pytest.mark.parametrize("options", [{}, {"return_uint8": True}, {"image_transforms": torch.square}])
def test_lerobots_batches_are_uploaded_without_triton(gpu, video, monkeypatch, options):
    monkeypatch.setitem(sys.modules, "triton", None)
    found = list(rb.LeRobotStream(video, batch_size=3, device="cuda", **options))
    assert_alike(found, list(rb.LeRobotStream(video, batch_size=3, **options)), gpu, tolerance=0)


@pytest.mark.parametrize("how", [{"threads": 0}, {"processes": 1}])
def test_odd_jpegs_are_exactly_the_cpus(gpu, tmp_path, how):
    odd = list(odd_images(picture(50)).values())
    pipeline = rb.Pipeline([source(write(tmp_path / "odd", odd + jpegs(2), length=8))], cameras=PLAIN)
    (found,) = compare(pipeline, gpu, None, 8, train=False, **how)
    (expected,) = rb.TorchRLDSDataset(pipeline, False, batch_size=8)
    is_same = (
        (found["observation"]["image_primary"].cpu() == expected["observation"]["image_primary"]).flatten(1).all(1)
    )
    assert is_same.tolist() == [True] * len(odd) + [False] * 2


def test_each_image_is_decoded_once_and_what_nvjpeg_refuses_goes_to_the_cpu(simulated, tmp_path):
    images = jpegs(4)
    pipeline = rb.Pipeline([source(write(tmp_path / "four", images))], cameras=PLAIN, window=3, goal=rb.Goal())
    dataset = on_gpu(pipeline, train=False)
    list(dataset)
    simulated.decoded.clear()
    list(dataset)
    assert sorted(jpeg for jpeg in simulated.decoded if jpeg in images) == sorted(images)
    simulated.status_of = lambda jpeg: Status.JPEG_NOT_SUPPORTED if jpeg == images[1] else Status.SUCCESS
    compare(pipeline, "cpu", None, train=False)


def damaged_pipeline(folder, images, **options):
    """Recipes look at the first image, which is therefore whole."""
    path = write(folder / "damaged", [*jpegs(2), *images, *jpegs(1, first=2)], wrist=True, length=99)
    cameras = [*PLAIN, rb.Camera("wrist", (8, 8))]
    return rb.Pipeline([source(path, **options)], cameras=cameras, window=2, goal=rb.Goal())


def test_a_damaged_image_is_named_as_on_the_cpu(gpu, tmp_path):
    pipeline = damaged_pipeline(tmp_path, [damaged_images(picture(9))["cut short"]])
    messages = []
    for device in ("cpu", "cuda"):
        with pytest.raises(rb.DataError, match="record 0, image_wrist of the sample at step") as caught:
            list(rb.TorchRLDSDataset(pipeline, False, batch_size=4, device=device))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_damaged_images_are_masked_as_on_the_cpu(gpu, tmp_path):
    pipeline = damaged_pipeline(tmp_path, damaged_images(picture(9)).values(), skip_bad=True)
    batches = {}
    messages = {}
    for device in ("cpu", "cuda"):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batches[device] = list(rb.TorchRLDSDataset(pipeline, False, batch_size=4, device=device))
        messages[device] = [str(warning.message) for warning in caught if "masked" in str(warning.message)]
    assert_alike(batches["cuda"], batches["cpu"], gpu)
    assert messages["cuda"] == messages["cpu"] != []


def test_a_run_repeats_and_resumes_exactly_whatever_its_batches(gpu, plain):
    pipeline = rb.Pipeline([source(plain)], cameras=CAMERAS[:1])
    dataset = on_gpu(pipeline, repeat=False)
    iterator = iter(dataset)
    next(iterator)
    state = iterator.state_dict()
    rest = list(iterator)

    on_cpu = iter(rb.TorchRLDSDataset(pipeline, batch_size=4, repeat=False))
    next(on_cpu)
    assert on_cpu.state_dict() == state

    for other in (pickle.loads(pickle.dumps(dataset)), copy.copy(dataset), on_gpu(pipeline, 8, repeat=False)):
        other.load_state_dict(state)
        images = [torch.cat([batch["observation"]["image_primary"] for batch in run]) for run in (other, rest)]
        assert torch.equal(*images)


def invert(images, rng):
    assert type(images) is np.ndarray
    return 255 - images


def add_mean(sample, rng):
    return sample | {
        "mean": (sample["observation"]["image_primary"].mean() // 256),
        "noise": torch.tensor(rng.random()),
    }


@pytest.mark.parametrize("transforms", [[], [add_mean]])
def test_the_users_numpy_functions_still_work(gpu, plain, tmp_path, transforms):
    pngs = write(tmp_path / "pngs", [encoded(picture(seed), "PNG") for seed in range(4)], format="png", wrist=True)
    cameras = [rb.Camera("primary", (24, 24), [COLOUR[0], invert, COLOUR[1]]), rb.Camera("wrist", (8, 8))]
    for sources in ([source(plain), source(pngs)], [source(pngs)]):
        compare(rb.Pipeline(sources, cameras=cameras, transforms=transforms), gpu, None, 8, repeat=False)


@pytest.mark.parametrize("fit", ["pad", "crop"])
def test_fits_and_a_choice_of_views(gpu, plain, video, tmp_path, fit):
    sizes = write(tmp_path / "sizes", jpegs(4, 30, 61) + jpegs(4, 45, 24, first=4), wrist=True)
    cameras = [rb.Camera("any", (20, 24), fit=fit, choose_from=["primary", "wrist"])]
    pipeline = rb.Pipeline([source(plain), source(sizes, bgr=True), source(video)], cameras=cameras, goal=rb.Goal())
    compare(pipeline, gpu, None, 8, repeat=False)


@pytest.mark.parametrize("transforms", [[], [lambda sample, rng: sample]], ids=["", "a transform"])
@pytest.mark.parametrize("own", [[], [lambda images, rng: 255 - images]], ids=["", "an augmentation"])
def test_floats_are_exactly_the_uint8_batch_normalized(gpu, plain, video, own, transforms):
    def first_batch(**options):
        cameras = [replace(camera, augment=[*camera.augment, *own], **options) for camera in CAMERAS]
        sources = [source(plain), source(video)]
        pipeline = rb.Pipeline(sources, cameras=cameras, window=2, goal=rb.Goal(), transforms=transforms)
        return flatten(next(iter(on_gpu(pipeline, 16, repeat=False))))

    mean = torch.tensor([0.485, 0.456, 0.406])
    std = torch.tensor([0.229, 0.224, 0.225])
    found = first_batch(mean=mean, std=std)
    pixels = first_batch()
    for key in map("/image_".join, itertools.product(["observation", "task"], ["primary", "wrist"])):
        assert found[key].device.type == gpu and found[key].is_contiguous()
        assert torch.equal(found[key].cpu(), ((pixels[key].cpu() / 255 - mean) / std).movedim(-1, -3))


def test_remote_files_are_read_through_the_cache(gpu, plain, tmp_path):
    url = f"memory://{tmp_path.name}/plain"
    fsspec.filesystem("memory").put(str(plain), url, recursive=True)
    compare(
        rb.Pipeline([source(url)], cameras=PLAIN, window=2, blocks=rb.Blocks(window=8, lanes=1)),
        gpu,
        None,
        repeat=False,
    )


@pytest.mark.parametrize("change", [lambda path: os.utime(path, ns=(0, path.stat().st_mtime_ns + 1)), os.remove])
def test_a_file_that_changes_is_noticed(gpu, tmp_path, change):
    path = write(tmp_path / "changing", jpegs(4))
    dataset = on_gpu(rb.Pipeline([source(path, skip_bad=True)], cameras=PLAIN), train=False)
    list(dataset)
    change(next(path.rglob("*.tfrecord*")))
    with pytest.raises(DataChangedError, match="while in use"):
        list(dataset)


def test_plain_local_jpegs_cost_no_python_call_each(simulated, plain, monkeypatch):
    dataset = on_gpu(rb.Pipeline([source(plain)], cameras=PLAIN), 12, train=False)
    expected = list(dataset)
    for name in ("fetch.Fetcher.fetch", "fetch.Fetcher.prefetch"):
        monkeypatch.delattr(f"rlds_bridge.pipeline.{name}")
    monkeypatch.delattr("rlds_bridge.storage.pinned.PinnedFile.unchanged")
    assert_alike(list(dataset), expected, "cpu", tolerance=0)


def test_the_stages_are_timed(gpu, octo):
    dataset = on_gpu(replace(octo, window=1, goal=None), 12, repeat=False)
    list(DataLoader(dataset, batch_size=None))
    stages = dataset.timings().stages
    assert all(stages[name] > 0 for name in ("samples", "fetch", "decode", "augment", "batch"))


def test_a_dropped_dataset_frees_nvjpeg(simulated, plain):
    gc.collect()
    before = simulated.count("handles")
    dataset = on_gpu(rb.Pipeline([source(plain)], cameras=PLAIN), 12, train=False)
    list(dataset)
    assert simulated.count("handles") > before
    del dataset
    gc.collect()
    assert simulated.count("handles") <= before


def test_a_decoder_that_differs_from_the_cpu_is_refused(simulated, plain):
    simulated.change = lambda pixels: pixels[..., ::-1]
    batches = iter(on_gpu(rb.Pipeline([source(plain)], cameras=PLAIN), 12, train=False))
    for _ in range(2):  # trying again does not get past it
        with pytest.raises(rb.BridgeError, match="image_primary: decoding and resizing on the GPU differs"):
            next(batches)


def test_a_kernel_that_differs_from_the_cpu_is_refused(simulated, plain, monkeypatch):
    monkeypatch.setattr("rlds_bridge.torch.cuda.lane.augment", lambda images, *_: images)
    with pytest.raises(rb.BridgeError, match="image_primary: augmenting on the GPU differs"):
        next(iter(on_gpu(rb.Pipeline([source(plain)], cameras=CAMERAS[:1]), 12, repeat=False)))


def test_strong_augmentations_pass_the_check(gpu, plain):
    strong = [rb.RandomContrast(4, 5), rb.RandomSaturation(3, 4), rb.RandomResizedCrop(), rb.RandomContrast(2, 3)]
    assert (
        len(
            list(
                on_gpu(rb.Pipeline([source(plain)], cameras=[rb.Camera("primary", (24, 24), strong)]), 12, repeat=False)
            )
        )
        == 1
    )


def test_missing_libraries_are_named(simulated, octo, tmp_path, monkeypatch):
    monkeypatch.setenv("RLDS_BRIDGE_NVJPEG", str(tmp_path / "absent.so"))
    with pytest.raises(rb.ConfigError, match=r"needs nvJPEG.*absent.so.*extra .cuda"):
        next(iter(on_gpu(octo)))
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(rb.ConfigError, match=r"needs Triton.*extra .cuda"):
        next(iter(on_gpu(octo)))


def test_workers_are_refused(gpu, octo):
    with pytest.raises(rb.ConfigError, match="num_workers=0"):
        next(iter(DataLoader(on_gpu(octo), batch_size=None, num_workers=1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda"}, "needs the dataset's batch_size"),
        ({"device": "cuda", "batch_size": 2, "pin_memory": True}, "Leave pin_memory out"),
        ({"device": "cuda:99", "batch_size": 2}, "no device" if torch.cuda.is_available() else "needs an NVIDIA GPU"),
        ({"device": "gpu"}, "found 'gpu'"),
        ({"device": "meta"}, "found 'meta'"),
    ],
)
def test_options_that_cannot_work_are_refused(octo, options, message):
    with pytest.raises(rb.ConfigError, match=message):
        rb.TorchRLDSDataset(octo, **options)


@pytest.mark.gpu
def test_large_batches_of_large_images(tmp_path):
    path = write(tmp_path / "large", jpegs(64, 256, 256) + jpegs(64, 480, 640), wrist=True, length=16)
    cameras = [replace(CAMERAS[0], size=(256, 256)), replace(CAMERAS[1], size=(128, 128))]
    compare(rb.Pipeline([source(path)], cameras=cameras, window=2, goal=rb.Goal()), "cuda", 3, 256)


@pytest.mark.gpu
def test_batches_outlast_work_that_is_still_queued(octo):
    expected = [batch["observation"]["image_primary"].cpu() for batch in head(on_gpu(octo), 40)]
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in itertools.islice(on_gpu(octo), 40):
            torch.cuda._sleep(50_000_000)  # so that the GPU falls behind
            copies.append(batch["observation"]["image_primary"].clone())
    torch.cuda.synchronize()
    assert torch.equal(torch.stack(copies).cpu(), torch.stack(expected))


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_another_gpu_than_the_current_one(octo):
    batches = head(rb.TorchRLDSDataset(octo, batch_size=4, device="cuda:1"), 3)
    assert {leaf.device.index for leaf in flatten(batches[0]).values() if torch.is_tensor(leaf)} == {1}
    assert_alike(batches, head(on_gpu(octo), 3), "cuda", tolerance=0)
