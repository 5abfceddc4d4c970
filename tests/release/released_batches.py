"""The loaders whose batches and saved states are pinned. `data` is the folder of the release's files."""

import io
import itertools
import json

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

import rlds_bridge as rb
from rlds_bridge import octo

_SHARED_MIXES = ("bridge", "rtx", "rtx_franka", "oxe_magic_soup")
MIXES = {
    "octo": (*_SHARED_MIXES, "oxe_flex_act_soup"),
    "openvla": (*_SHARED_MIXES, "bridge_rt_1", "oxe_magic_soup_plus", "oxe_magic_soup_plus_minus"),
}
DELTAS = {"action": [0, 0.1, 0.2], "observation.images.image": [-0.1, 0], "task": [0, 0.1]}


def head(iterable, count):
    return list(itertools.islice(iterable, count))


def ids(dataset, count=None):
    return [np.asarray(batch["sample_id"]).tolist() for batch in head(dataset, count)]


def mixture(data, **options):
    """Two datasets that differ in image format, cameras and widths."""
    sources = [rb.Source(data / "arm"), rb.Source(data / "cart", weight=2.5)]
    cameras = [rb.Camera("primary", (8, 10), [rb.RandomResizedCrop(), rb.RandomBrightness()])]
    return rb.Pipeline(sources, **{"cameras": cameras, "action_dim": 4, "seed": 3, **options})


def pretraining(data):
    colours = [rb.RandomBrightness(), rb.RandomContrast(), rb.RandomSaturation(), rb.RandomHue()]
    turns = [rb.RandomFlipLeftRight(), rb.RandomFlipUpDown(), rb.RandomRot90()]
    return mixture(
        data,
        cameras=[rb.Camera("primary", (10, 12), [rb.RandomResizedCrop(), *colours]), rb.Camera("wrist", (6, 6), turns)],
        depth=[rb.Camera("primary", (3, 4))],
        proprio=True,
        proprio_dim=5,
        window=2,
        horizon=3,
        goal=rb.Goal(max_distance=4, keep_image_probability=0.5),
        paraphrase=rb.Paraphrase({"pick up the cup": ["lift the cup", "take the cup"]}, 0.7),
        image_dropout=rb.ImageDropout(0.4),
    )


def own_recipe():
    def without_first_step(episode):
        steps = episode.steps
        frames = steps["observation"]["image"]
        return rb.Episode({"image": frames[1:], "before": frames[:-1], "action": steps["action"][1:]})

    return rb.Recipe(
        keep=lambda episode: episode.metadata["success"],
        transform=without_first_step,
        keep_steps=lambda episode: np.arange(len(episode)) != 1,
        cameras={"primary": "image", "secondary": "before"},
        swap=("primary", "secondary"),
        bgr=["image", "before"],
        action=[
            rb.Field("action", ("x", "y"), columns=slice(2)),
            rb.Constant(("z",), 0.5, normalize=False),
            rb.Field("action", ("gripper",), columns=2, convert=lambda closed: 1 - closed, normalize=False),
        ],
        rate=5,
    )


def octo_kwargs(data, name="arm", **more):
    keys = {"image_obs_keys": {"primary": "image"}, "proprio_obs_key": "state", "language_key": "language_instruction"}
    return {"name": name, "data_dir": data, **keys, **more}


def interleaved(data, train=True, **options):
    kwargs, weights = octo.make_oxe_dataset_kwargs_and_weights([("bridge_dataset", 1.0)], data, load_proprio=True)
    augment = {
        "random_resized_crop": {"scale": [0.8, 1.0], "ratio": [0.9, 1.1]},
        "random_brightness": [0.1],
        "augment_order": ["random_resized_crop", "random_brightness"],
    }
    return octo.make_interleaved_dataset(
        [*kwargs, octo_kwargs(data, action_proprio_normalization_type="bounds")],
        [*weights, 0.5],
        train=train,
        shuffle_buffer_size=1000,
        traj_transform_kwargs={
            "goal_relabeling_strategy": "uniform",
            "task_augment_strategy": "delete_task_conditioning",
            "task_augment_kwargs": {"keep_image_prob": 0.5},
            "window_size": 2,
            "action_horizon": 2,
            "subsample_length": 4,
            "max_action_dim": 7,
            "max_proprio_dim": 7,
        },
        frame_transform_kwargs={"resize_size": {"primary": (8, 8)}, "image_augment_kwargs": {"primary": augment}},
        balance_weights=True,
        seed=5,
        **options,
    )


def released_keys(statistics):
    """`to_dict()` without the keys that have been added since."""
    added = ("q01", "q99", "method_number")
    content = statistics.to_dict()
    for name in content.keys() & {"action", "proprio"}:
        content[name] = {key: value for key, value in content[name].items() if key not in added}
    return content


def weighted_mixture(data):
    dataset = rb.TorchRLDSDataset(pretraining(data), batch_size=8)
    statistics = {name: released_keys(own) for name, own in dataset.statistics.items()}
    return [head(dataset, 3), len(dataset), dataset.weights, statistics]


def single_samples(data):
    return head(rb.TorchRLDSDataset(pretraining(data)), 3)


def order_over_several_epochs(data):
    options = [{}, {"seed": 0}, {"balance_weights": False}, {"subsample_length": 3}]
    return [ids(rb.TorchRLDSDataset(mixture(data, **own), batch_size=50), 3) for own in options]


def future_actions(data):
    sources = [rb.Source(data / "bridge_dataset", variant="openvla", normalization="bounds_q99")]
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", (6, 6))], window=2, future_actions=3, proprio=True)
    return list(rb.TorchRLDSDataset(pipeline, batch_size=8, repeat=False))


def normalizations(data):
    methods = ("normal", "bounds", "bounds_q99", "min_max", None)
    sources = [rb.Source(data / "arm", normalization=method, name=str(method)) for method in methods]
    return list(rb.TorchRLDSDataset(rb.Pipeline(sources, cameras=[], proprio=True), train=False, batch_size=64))


def recipe_and_filter(data):
    cameras = [rb.Camera("primary", (5, 5)), rb.Camera("secondary", (5, 5))]
    pipelines = [
        rb.Pipeline([rb.Source(data / "arm", recipe=own_recipe())], cameras=cameras, horizon=2),
        mixture(data, cameras=[], filter=rb.Filter(require_language=True)),
    ]
    return [list(rb.TorchRLDSDataset(pipeline, batch_size=64, repeat=False)) for pipeline in pipelines]


def one_pass(data):
    return [ids(rb.TorchRLDSDataset(mixture(data), repeat=False, shuffle=on, batch_size=8)) for on in (True, False)]


def validation(data):
    return list(rb.TorchRLDSDataset(pretraining(data), train=False, batch_size=8))


def stored_size(data):
    return [head(rb.TorchRLDSDataset(rb.Pipeline([data / name])), 2) for name in ("arm", "cart")]


def set_epoch(data):
    found = []
    for repeat in (True, False):
        dataset = rb.TorchRLDSDataset(mixture(data), batch_size=8, repeat=repeat)
        dataset.set_epoch(2)
        found += [head(dataset, 1), ids(dataset, 10)]
    return found


def blocks(data):
    pipeline = mixture(data, blocks=rb.Blocks(window=16, lanes=2))
    endless = rb.TorchRLDSDataset(pipeline, batch_size=8)
    second_rank = rb.TorchRLDSDataset(pipeline, batch_size=8, rank=1, world_size=2)
    return [head(endless, 1), ids(endless, 15), ids(second_rank, 5), ids(rb.TorchRLDSDataset(pipeline, repeat=False))]


def ranks(data):
    found = []
    options = [{}, {"repeat": False}, {"repeat": False, "drop_tail": True}]
    for own, rank in itertools.product(options, range(3)):
        dataset = rb.TorchRLDSDataset(mixture(data), batch_size=4, rank=rank, world_size=3, **own)
        found.append([len(dataset), ids(dataset, 6)])
    return found


def workers_and_default_collate(data):
    return head(DataLoader(rb.TorchRLDSDataset(pretraining(data)), batch_size=4, num_workers=2), 3)


def workers_and_whole_batches(data):
    dataset = rb.TorchRLDSDataset(mixture(data), batch_size=8, repeat=False)
    return list(DataLoader(dataset, batch_size=None, num_workers=2))


def lerobot_in_a_mixture(data):
    sources = [rb.Source(data / "lerobot_video", name="video"), rb.Source(data / "lerobot_images", name="images")]
    pipeline = rb.Pipeline(sources, cameras=[rb.Camera("primary", (8, 8))], window=2, action_dim=4)
    return head(rb.TorchRLDSDataset(pipeline, batch_size=8), 2)


def lerobot_stream_of_video(data):
    stream = rb.LeRobotStream(data / "lerobot_video", episodes=[0, 2], delta_timestamps=DELTAS, seed=1)
    return [len(stream), head(stream, 1), list(DataLoader(stream, batch_size=4, num_workers=2))]


def lerobot_stream_of_images(data):
    return list(rb.LeRobotStream(data / "lerobot_images", delta_timestamps=DELTAS, batch_size=16))


def lerobot_stream_order(data):
    found = []
    for options in ({}, {"shuffle": False}, {"seed": 4, "rank": 1, "world_size": 2, "drop_tail": True}):
        stream = rb.LeRobotStream(data / "lerobot_images", batch_size=8, **options)
        for epoch in (0, 3):
            stream.set_epoch(epoch)
            found.append([batch["index"].tolist() for batch in stream])
    return found


def lerobot_stream_image_transforms(data):
    def dim(image):
        return image * torch.rand(())

    return head(rb.LeRobotStream(data / "lerobot_images", image_transforms=dim, seed=2, batch_size=6), 1)


def octo_interleaved(data):
    dataset = interleaved(data, batch_size=8)
    return [list(dataset.take(2).iterator()), ids(dataset, 12), dataset.sample_weights, dataset.dataset_statistics]


def octo_validation(data):
    return head(interleaved(data, train=False).as_numpy_iterator(), 3)


def octo_in_a_dataloader(data):
    return head(DataLoader(rb.TorchRLDSDataset(interleaved(data)), batch_size=4, num_workers=2), 2)


def octo_single_dataset(data):
    dataset = octo.make_single_dataset(
        octo_kwargs(data, depth_obs_keys={"primary": "depth"}),
        train=True,
        traj_transform_kwargs={"window_size": 2, "action_horizon": 2},
        frame_transform_kwargs={"resize_size": (6, 6), "depth_resize_size": (3, 3)},
        seed=1,
    )
    return [head(dataset.iterator(), 2), ids(dataset), ids(dataset.unbatch().shuffle(10).repeat().batch(16), 4)]


def octo_dataset_from_rlds(data):
    dataset, statistics = octo.make_dataset_from_rlds(**octo_kwargs(data, "cart"), train=True)
    episodes = list(dataset)
    for observation in (episode["observation"] for episode in episodes):
        images = observation["image_primary"]
        observation["image_primary"] = np.stack([np.asarray(Image.open(io.BytesIO(image))) for image in images])
    return [episodes, statistics]


def octo_other_keywords(data):
    """The keys of Octo's dicts that no other case gives."""
    kwargs = octo_kwargs(
        data,
        image_obs_keys={"primary": "image", "wrist": "wrist_image", "secondary": None},
        shuffle=False,
        dataset_statistics=data / "statistics.json",
        force_recompute_dataset_statistics=False,
        action_normalization_mask=[True, True, False],
        filter_functions=[lambda trajectory: len(trajectory["action"]) > 4],
        skip_norm=False,
        ignore_errors=True,
        num_parallel_reads=2,
        num_parallel_calls=2,
    )
    paraphrases = {"pick up the cup": "lift the cup.take the cup"}
    dataset = octo.make_interleaved_dataset(
        [kwargs],
        train=True,
        traj_transform_kwargs={
            "goal_relabeling_strategy": "uniform",
            "goal_relabeling_kwargs": {"max_goal_distance": 2},
            "skip_unlabeled": True,
            "max_action": 5.0,
            "max_proprio": 5.0,
            "task_augment_strategy": "delete_and_rephrase",
            "task_augment_kwargs": {"keep_image_prob": 0.3, "rephrase_prob": 0.8, "paraphrases": paraphrases},
            "post_chunk_transforms": [],
            "num_parallel_calls": 2,
        },
        frame_transform_kwargs={
            "resize_size": (4, 4),
            "image_dropout_prob": 0.5,
            "image_dropout_keep_key": "image_primary",
            "num_parallel_calls": 2,
        },
        batch_size=12,
        traj_transform_threads=2,
        traj_read_threads=2,
        blocks=rb.Blocks(window=8, lanes=1),
    )
    return head(dataset, 1)


def octo_saved_config(data):
    """A config file names `standardize_fn` by its module. The wrapper makes it run as the user's own."""
    kwargs = json.loads((data / "octo_config.json").read_text())
    function = octo.ModuleSpec.instantiate(kwargs["standardize_fn"])
    variants = [kwargs, kwargs | {"standardize_fn": lambda trajectory: function(trajectory)}]
    return [head(octo.make_single_dataset(own | {"data_dir": data}, train=True), 1) for own in variants]


def octo_oxe_kwargs(data):
    return octo.make_oxe_dataset_kwargs_and_weights("oxe_magic_soup", "oxe", ("primary", "wrist"), True, True)


def named_mixes(data):
    return {
        f"{variant}/{mix}": [[source.name, source.weight] for source in rb.oxe_mix(mix, "oxe", variant=variant)]
        for variant, mixes in MIXES.items()
        for mix in mixes
    }


def resize_image(data):
    image = rb.open_dataset(data / "arm")[0].steps["observation"]["image"][1]
    return [rb.resize_image(image, size) for size in ((9, 13), (70, 80))]


BATCHES = {
    case.__name__: case
    for case in (
        weighted_mixture,
        single_samples,
        order_over_several_epochs,
        future_actions,
        normalizations,
        recipe_and_filter,
        one_pass,
        validation,
        stored_size,
        set_epoch,
        blocks,
        ranks,
        workers_and_default_collate,
        workers_and_whole_batches,
        lerobot_in_a_mixture,
        lerobot_stream_of_video,
        lerobot_stream_of_images,
        lerobot_stream_order,
        lerobot_stream_image_transforms,
        octo_interleaved,
        octo_validation,
        octo_in_a_dataloader,
        octo_single_dataset,
        octo_dataset_from_rlds,
        octo_other_keywords,
        octo_saved_config,
        octo_oxe_kwargs,
        named_mixes,
        resize_image,
    )
}

# Each gives batches of 4.
RESUMABLE = {
    "endless": lambda data: rb.TorchRLDSDataset(mixture(data, subsample_length=4), batch_size=4),
    "one_pass": lambda data: rb.TorchRLDSDataset(mixture(data), batch_size=4, repeat=False),
    "second_rank": lambda data: rb.TorchRLDSDataset(mixture(data), batch_size=4, rank=1, world_size=2),
    "blocks": lambda data: rb.TorchRLDSDataset(mixture(data, blocks=rb.Blocks(window=16, lanes=2)), batch_size=4),
    "lerobot_stream": lambda data: rb.LeRobotStream(data / "lerobot_video", seed=1, batch_size=4),
    "octo": lambda data: rb.TorchRLDSDataset(interleaved(data), batch_size=4),
}
STATEFUL = {
    "batches": lambda data: (RESUMABLE["one_pass"](data), None),
    "samples": lambda data: (rb.TorchRLDSDataset(mixture(data)), 4),
    "lerobot_stream": lambda data: (rb.LeRobotStream(data / "lerobot_images", seed=1), 4),
}


def stateful_loader(data, name, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    dataset, batch_size = STATEFUL[name](data)
    return StatefulDataLoader(dataset, batch_size=batch_size, num_workers=workers)


def continuation(batches):
    """The next batch whole, and which samples are in those after it."""
    first, *rest = head(batches, 12)
    return [first, [batch.get("sample_id", batch.get("index")).tolist() for batch in rest]]
