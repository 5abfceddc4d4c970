"""HDF5 in the layouts of ALOHA, robomimic and LIBERO, and in a lab's own."""

import json

import h5py
import numpy as np
import pytest
import simplejpeg

import rlds_bridge as rb
from rlds_bridge.cli import main
from support.lerobot_sets import meta
from support.marked_frames import mark, picture, read_mark


def cli(*arguments):
    return main(list(map(str, arguments)))


def vectors(e, count, width, offset=0.0):
    return e + offset + np.arange(count)[:, None] / 10 + np.arange(width) / 1000


def pictures(e, count, camera=0):
    return np.array([picture(mark(e, t, camera)) for t in range(count)])


def aloha(folder, numbers=(0, 2, 10), *, compress=False, mobile=False):
    folder.mkdir(exist_ok=True)
    for e in numbers:
        with h5py.File(folder / f"episode_{e}.hdf5", "w") as file:
            file.attrs.update(sim=False, compress=compress)
            file["action"] = vectors(e, 4, 14, 0.5).astype(np.float32)
            for offset, name in enumerate(("qpos", "qvel", "effort")):
                file[f"observations/{name}"] = vectors(e, 4, 14, 100 * offset).astype(np.float32)
            if mobile:
                file["base_action"] = vectors(e, 4, 2).astype(np.float32)
            for camera, name in enumerate(("cam_high", "cam_left_wrist")):
                images = pictures(e, 4, camera)
                if compress:  # OpenCV takes what it is given for BGR
                    jpegs = [simplejpeg.encode_jpeg(image, 95, "BGR") for image in images]
                    longest = max(map(len, jpegs)) + 9
                    images = np.array([np.frombuffer(jpeg.ljust(longest, b"\0"), np.uint8) for jpeg in jpegs])
                file[f"observations/images/{name}"] = images
            if compress:
                file["compress_len"] = np.zeros((2, 4), np.float32)
    return folder


def robosuite(path, observations, count=3, **attributes):
    with h5py.File(path, "w") as file:
        data = file.create_group("data")
        data.attrs.update(env_args=json.dumps({"env_kwargs": {"control_freq": 20, "robots": ["Panda"]}}), **attributes)
        for e in range(count):
            demo = data.create_group(f"demo_{e * 5}")
            demo.attrs.update(num_samples=3, model_file="<mujoco/>")
            demo.update(actions=vectors(e, 3, 7), states=vectors(e, 3, 40 + e), rewards=np.uint8([0, 0, 1]))
            demo["dones"] = np.uint8([0, 1, 1])
            for name, width in observations.items():
                demo[f"obs/{name}"] = demo[f"next_obs/{name}"] = (
                    vectors(e, 3, width, width) if width else pictures(e, 3)
                )
    return path


@pytest.mark.parametrize("compress", [False, True])
def test_aloha_goes_to_either_format(compress, tmp_path, capsys):
    source = aloha(tmp_path / "aloha", compress=compress)
    assert cli("inspect", source) == cli("verify", source) == 0
    assert "ALOHA" in capsys.readouterr().out
    assert cli("convert", source, tmp_path / "rlds", "--task", "fold") == 0
    assert (
        cli("convert", source, tmp_path / "direct", "--format", "lerobot-v3.0", "--task", "fold", "--cameras", "images")
        == 0
    )
    assert cli("convert", tmp_path / "rlds", tmp_path / "through", "--cameras", "images") == 0
    for out in (tmp_path / "direct", tmp_path / "through"):
        info = meta(out)
        assert (info["fps"], info["robot_type"]) == (50, "aloha")
        assert info["features"]["action"]["names"][6:8] == ["left_gripper", "right_waist"]
        for e, episode in zip((0, 2, 10), rb.open_dataset(out), strict=True):
            observation = episode.steps["observation"]
            np.testing.assert_allclose(episode.steps["action"], vectors(e, 4, 14, 0.5), rtol=1e-6)
            np.testing.assert_allclose(observation["state"], vectors(e, 4, 14), rtol=1e-6)
            assert [read_mark(image) for image in observation["images"]["cam_high"]] == [mark(e, t) for t in range(4)]
            assert set(episode.steps["task"]) == {b"fold"}


def test_jpegs_in_true_rgb_keep_their_bytes(tmp_path):
    source = aloha(tmp_path / "aloha", (0,), compress=True)
    rb.convert(source, tmp_path / "out", bgr=False)
    stored = rb.open_dataset(tmp_path / "out")[0].steps["observation"]["cam_high"]
    assert stored.encoded(1) == simplejpeg.encode_jpeg(pictures(0, 2)[1], 95, "BGR")


def test_a_mobile_base_is_part_of_the_action_and_new_files_are_appended(tmp_path):
    source = aloha(tmp_path / "aloha", (0,), mobile=True)
    options = {"format": "lerobot-v3.0", "cameras": "images", "append": True}
    rb.convert(source, tmp_path / "out", **options)
    assert rb.convert(aloha(source, (1,), mobile=True), tmp_path / "out", **options).written == 1
    assert meta(tmp_path / "out")["features"]["action"]["names"][-3:] == ["right_gripper", "linear_vel", "angular_vel"]


def test_robomimic(tmp_path):
    observed = {"robot0_gripper_qpos": 2, "robot0_eef_quat": 4, "robot0_eef_pos": 3, "object": 10, "agentview_image": 0}
    source = robosuite(tmp_path / "lift.hdf5", observed)
    with h5py.File(source, "a") as file:
        file["mask/valid"] = np.array([b"demo_5"])
    report = rb.convert(source, tmp_path / "out", format="lerobot-v3.0", cameras="images")
    assert any("next_obs" in note and "states" in note for note in report.notes)
    assert (meta(tmp_path / "out")["fps"], meta(tmp_path / "out")["splits"]) == (20, {"train": "0:2", "val": "2:3"})
    (steps,) = [episode.steps for episode in rb.open_dataset(tmp_path / "out", "val")]
    expected = np.hstack([vectors(1, 3, width, width) for width in (3, 4, 2)])
    np.testing.assert_allclose(steps["observation"]["state"], expected, rtol=1e-6)
    assert steps["next"]["terminated"].tolist() == [False, False, True]
    assert read_mark(steps["observation"]["images"]["agentview_image"][2]) == mark(1, 2)


def test_libero_streams_and_exports(tmp_path):
    observed = {"gripper_states": 2, "joint_states": 7, "ee_states": 6, "agentview_rgb": 0, "eye_in_hand_rgb": 0}
    (suite := tmp_path / "libero_mine").mkdir()
    for task in ("open the drawer", "turn on the stove"):
        about = json.dumps({"language_instruction": f'"{task}"'})
        robosuite(suite / f"{task}_demo.hdf5", observed, 2, problem_info=about, macros_image_convention="opengl")
    report = rb.convert(suite, tmp_path / "data", format="oxe")
    assert any("upside down" in note for note in report.notes)
    episodes = list(rb.open_dataset(tmp_path / "data/libero_mine"))
    assert [e.steps["language_instruction"][0] for e in episodes] == [b"open the drawer"] * 2 + [
        b"turn on the stove"
    ] * 2
    expected = np.hstack([vectors(1, 3, 6, 6), vectors(1, 3, 2, 2)])
    np.testing.assert_allclose(episodes[1].steps["observation"]["state"], expected, rtol=1e-6)
    pipeline = rb.Pipeline([rb.Source(suite, split="train")], cameras=[rb.Camera("primary", (64, 96))])
    assert read_mark(np.asarray(rb.MapDataset(pipeline)[4]["observation"]["image_primary"])[0]) == mark(1, 1)


def test_a_labs_own_layout_takes_a_key_mapping(tmp_path, capsys):
    with h5py.File(source := tmp_path / "run.h5", "w") as file:
        for e in range(2):
            group = file.create_group(f"traj{e}")
            group.attrs.update(instruction="wipe", success=bool(e))
            group.update(
                {"leader/q": vectors(e, 3, 6).astype(">f4"), "follower/q": vectors(e, 3, 6, 1), "K": np.eye(2)}
            )
            group["rgb/top"] = pictures(e, 3).transpose(0, 3, 1, 2)
            group["depth"] = np.full((3, 16, 16), 700, np.uint16)
            jpegs = group.create_dataset("rgb/wrist", (3,), h5py.vlen_dtype(np.uint8))
            for t, image in enumerate(pictures(e, 3, 1)):
                jpegs[t] = np.frombuffer(simplejpeg.encode_jpeg(image, 95), np.uint8)
    options = ["--format", "lerobot-v3.0", "--fps", 15, "--cameras", "images", "--success-only"]
    assert cli("convert", source, tmp_path / "out", *options) == 1
    assert "--action-keys" in capsys.readouterr().err
    mapping = ["--action-keys", "leader/q", "--state-keys", "follower/q", "--rename", "rgb/top=top"]
    assert cli("convert", source, tmp_path / "out", *options, *mapping) == 0
    (episode,) = rb.open_dataset(tmp_path / "out")
    images = episode.steps["observation"]["images"]
    assert (read_mark(images["top"][1]), read_mark(images["rgb"]["wrist"][1])) == (mark(1, 1), mark(1, 1, 1))
    assert images["depth"][0].max() == 700
    np.testing.assert_allclose(episode.steps["action"], vectors(1, 3, 6), rtol=1e-6)
    assert episode.steps["task"][0] == b"wipe"


def test_damage_is_named_and_can_be_skipped(tmp_path, capsys):
    source = aloha(tmp_path / "aloha", range(4))
    first = source / "episode_0.hdf5"
    first.write_bytes(first.read_bytes()[:3000])
    with h5py.File(source / "episode_2.hdf5", "a") as file:
        del file["observations/images/cam_high"]
    assert cli("verify", source) == 1
    said = capsys.readouterr().out
    assert "episode_0.hdf5 is not a whole HDF5 file" in said
    assert "episode_2.hdf5: expected 'observation/cam_high'" in said
    assert rb.convert(source, tmp_path / "out", skip_bad=True).written == 2
    with pytest.raises(rb.ConfigError, match="Convert them to another format first"):
        rb.edit(source / "episode_1.hdf5", task={0: "fold"})
