"""Input as people bring it gives what the clean form gives, and a mistake gives a message."""

import json
import shutil

import numpy as np
import pytest

import rlds_bridge as rb
from rlds_bridge.cli import main
from rlds_bridge.core.tree import take
from rlds_bridge.formats.rlds import tfrecord
from support.lerobot_sets import make
from support.toy_data import episode, ids, write

pytestmark = pytest.mark.filterwarnings("ignore:.*does not vary")


def with_bom_and_crlf(path, home):
    for file in [*path.rglob("*.json"), *path.rglob("*.jsonl")]:
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    return path


def with_strays(path, home):
    for item in [path, *path.rglob("*")]:
        (item / ".DS_Store" if item.is_dir() else item.with_name(f"._{item.name}")).write_bytes(b"\0\5\26\7")
    return path


def linked_and_read_only(path, home):
    for file in filter(lambda item: item.is_file(), path.rglob("*")):
        (link := home / "links" / file.relative_to(path)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file)
    for item in [*(home / "links").rglob("*"), home / "links"]:
        item.chmod(0o555)
    (home / "link").symlink_to(home / "links")
    return home / "link"


def among_versions(path, home):
    shutil.copytree(path, home / "versions/1.10.0")
    write(home / "old", (1,), val=()).rename(home / "versions/1.9.0")
    (home / "versions/2.0.0.incomplete").mkdir()
    return home / "versions"


def as_array_record(path, home):
    writers = pytest.importorskip("array_record.python.array_record_module")
    for shard in list(path.glob("*.tfrecord*")):
        writer = writers.ArrayRecordWriter(str(path / shard.name.replace("tfrecord", "array_record")), "group_size:1")
        for span in tfrecord.spans(shard):
            writer.write(tfrecord.read(shard, span)[0])
        writer.close()
        shard.unlink()
    (info := path / "dataset_info.json").write_text(info.read_text().replace('"tfrecord"', '"array_record"'))
    return path


def with_an_empty_split(path, home):
    info = json.loads((path / "dataset_info.json").read_text())
    (path / "dataset_info.json").write_text(json.dumps({**info, "splits": [{"name": "test"}, *info["splits"]]}))
    return path


def in_a_named_home(path, home):
    path.rename(home / "mes données {0}")
    return "~/mes données {0}//"


FORMS = [with_bom_and_crlf, with_strays, linked_and_read_only, in_a_named_home]
CASES = [(kind, form) for kind in ("rlds", "lerobot-v3.0", "lerobot-v2.1") for form in FORMS]
CASES += [("rlds", form) for form in (among_versions, as_array_record, with_an_empty_split)]


def results(path, out, capsys):
    def seen(where):
        return [
            [e.steps["action"].tolist(), *(np.asarray(v).sum() for v in cameras(e))]
            for e in rb.open_dataset(where, "all")
        ]

    def cameras(one):
        return one.steps["observation"].get("images", one.steps["observation"]).values()

    def printed(*arguments):
        capsys.readouterr()
        assert main([arguments[0], str(path), *map(str, arguments[1:])]) == 0
        return capsys.readouterr().out

    about = json.loads(printed("inspect", "--json"))
    printed("convert", out / "converted", "--fps=10"), printed("merge", "-o", out / "merged"), printed("index")
    printed("view", "-o", out / "page.html")
    samples = list(rb.TorchRLDSDataset(rb.Pipeline([rb.Source(path)]), train=False))
    return [
        *map(seen, (path, out / "converted", out / "merged")),
        [about[key] for key in ("episodes", "lengths", "tasks", "schema", "recipe", "faults")],
        json.loads(printed("verify", "--json"))["datasets"][0]["findings"],
        (out / "page.html").read_text().partition('class="heading"')[2],
        [ids(samples), [sample["observation"]["image_primary"].sum() for sample in samples]],
    ]


@pytest.mark.parametrize(("kind", "form"), CASES)
def test_every_command_gives_what_the_clean_form_gives(kind, form, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    clean = write(tmp_path, (2, 3)) if kind == "rlds" else make(tmp_path / "set", (2,), val=(2,), format=kind)
    expected = results(clean, tmp_path / "a", capsys)
    assert results(form(clean, tmp_path), tmp_path / "b", capsys) == expected


def test_invalid_text_empty_episodes_and_an_empty_validation_split(tmp_path, capsys):
    episodes = [episode(0, 3, text=b"caf\xe9"), rb.Episode(take(episode(1, 2).steps, slice(0)), {"success": False})]
    path = rb.write_rlds(tmp_path / "set", {"train": episodes * 20, "val": []}, name="set")
    assert [len(rb.open_dataset(path, split)) for split in ("train", "val")] == [40, 0]
    assert (
        next(iter(rb.TorchRLDSDataset(rb.Pipeline([path]), train=False)))["task"]["language_instruction"] == "caf\ufffd"
    )
    outputs = {
        "convert": [tmp_path / "a", "--fps=5"],
        "merge": ["-o", tmp_path / "b"],
        "view": ["-o", tmp_path / "c.html"],
    }
    for command in ("inspect", "verify", "index", *outputs):
        assert main([command, str(path), *map(str, outputs.get(command, ()))]) == 0
    text = capsys.readouterr().out
    assert "caf\\xe9" in text and "train episode 1, all steps: it has no steps" in text and "wrote 20 " in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("inspekt toy", "Did you mean 'inspect'"),
        ("inspect toi", "Did you mean 'toy'"),
        ("inspect toy/features.json", "is a file"),
        ("verify toy --strikt", "Did you mean '--strict'"),
        ("verify toy --ignore frosen", "Did you mean 'frozen'"),
        ("view toy --split trian", "Did you mean 'train'"),
        ("view toy --episodes 6", "no episode [6]"),
        ("view toy -o toy/features.json", "names an .html file"),
        ("index . --mix oxe_magic_sop", "Did you mean 'oxe_magic_soup'"),
        ("index toy --recipe kukka", "Did you mean 'kuka'"),
        ("convert . out", "Name one of"),
        ("convert toy out --fps 5 --drop observation/imge", "Did you mean 'observation/image'"),
        ("merge toy -o out --exclude toy/features.json", "Write it with `verify`"),
    ],
)
def test_a_mistake_gets_a_message(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(write(tmp_path).parent)
    try:
        code = main(arguments.split())
    except SystemExit as stop:
        code = stop.code
    assert code and words in capsys.readouterr().err
