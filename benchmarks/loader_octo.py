"""Octo's side of loader.py. It gets no PyTorch wrapper, which favours it."""

import time

import tensorflow_datasets as tfds
from octo.data import dataset, oxe

import pretraining
from measuring import peak_megabytes, samples_per_second, serve, since_start

# By name, TFDS would ask its public bucket about these datasets.
tfds.builder = lambda name, data_dir: tfds.builder_from_directory(f"{data_dir}/{name}/1.0.0")


def stream(corpus: str, seconds: float, many_threads: bool) -> dict[str, float]:
    batches = pretraining.mixture(dataset, oxe, corpus, pretraining.BATCH, many_threads).iterator()
    next(batches)
    first = since_start()
    samples_per_second(batches, 4)
    return {"first": first, "rate": samples_per_second(batches, seconds), "memory": peak_megabytes()}


def statistics(corpus: str) -> dict[str, float]:
    """The time inside Octo's statistics function alone, without building its graphs."""
    original = dataset.get_dataset_statistics
    spent = []

    def timed(*arguments: object, **keywords: object) -> object:
        start = time.perf_counter()
        result = original(*arguments, **keywords)
        spent.append(time.perf_counter() - start)
        return result

    dataset.get_dataset_statistics = timed
    for keywords in pretraining.members(oxe, corpus)[0]:
        dataset.make_dataset_from_rlds(**keywords, train=True, force_recompute_dataset_statistics=True)
    return {"seconds": sum(spent), "memory": peak_megabytes()}


if __name__ == "__main__":
    serve(globals())
