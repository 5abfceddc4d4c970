import subprocess
import sys

import rlds_bridge as rb
from support.toy_data import write


def run(*arguments, **options):
    command = [sys.executable, "-m", "rlds_bridge", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def test_index_builds_what_the_loader_then_uses(tmp_path, own_cache, capsys):
    folder = write(tmp_path)
    done = run("index", folder)
    assert done.returncode == 0 and "toy: 6 episodes, 24 steps" in done.stdout and "6/6" in done.stderr
    rb.TorchRLDSDataset(rb.Pipeline(folder))
    assert "Indexing" not in capsys.readouterr().err
    assert "Indexing" in run("index", folder, "--rebuild").stderr


def test_index_with_a_users_recipe(tmp_path):
    (tmp_path / "mine.py").write_text("import rlds_bridge as rb\nLONG = rb.Recipe(keep=lambda e: len(e) > 4)")
    done = run("index", write(tmp_path), "--recipe", "mine:LONG", cwd=tmp_path)
    assert "2 episodes, 12 steps; left out 4 rejected by the recipe" in done.stdout


def test_a_fault_is_one_message(tmp_path):
    folder = write(tmp_path)
    (folder / "toy-val.tfrecord-00000").unlink()
    done = run("index", folder)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "--skip-bad" in done.stderr
    done = run("index", folder, "--skip-bad")
    assert done.returncode == 0 and "left out 2 damaged" in done.stdout
    assert run("index", tmp_path, "--mix", "rtx").stderr.count("is not a folder") == 11


def test_demo(tmp_path):
    done = run("demo", "--output", tmp_path / "demo", "--batches", 2)
    assert done.returncode == 0 and "Streamed 2 batches" in done.stdout
    assert len(rb.open_dataset(tmp_path / "demo")) == 20
