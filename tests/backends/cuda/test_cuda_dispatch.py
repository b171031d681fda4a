"""Choosing a device, its errors, its memory, and what crosses to it."""

import collections
import itertools
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import emulator
import numpy as np
import pytest
from cuda_cases import POINTWISE, assert_same_model, cramped, emulated, fit, on_linux

import plboost
from plboost import DeviceError, backends
from plboost.__main__ import main
from plboost.backends.cuda import gpu as gpu_module
from plboost.backends.cuda.gpu import ArrayUploader, Gpu
from plboost.backends.cuda.histogram import make_groups
from plboost.storage.arrays import Storage

pytestmark = on_linux


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"pip install .\.\[cuda13\]"):
        fit("cuda")


def test_a_v100_is_advised_cuda_12(monkeypatch):
    for capability, advised in [("70", "cuda12"), ("75", "cuda13"), ("120", "cuda13")]:
        with emulated(capability=capability, edit=lambda code: "#error"), pytest.raises(DeviceError) as caught:
            fit("cuda")
        assert re.search(r'pip install ".\[(\w+)', str(caught.value))[1] == advised
    monkeypatch.setitem(sys.modules, "cupy", None)  # so the GPU is unknown
    with pytest.raises(DeviceError, match=r"cuda12.*V100"):
        fit("cuda")


def test_cupy_that_cannot_be_imported(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise PermissionError('an unwritable home')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.setattr(backends, "_FEWEST_VALUES_FOR_GPU", 1)
    assert len(assert_same_model("auto"))
    with pytest.raises(DeviceError, match=r"(?s)an unwritable home.*CUPY_CACHE_DIR"):
        fit("cuda")


@pytest.mark.parametrize(
    ("settings", "device", "message"),
    [
        ({"n_gpus": 0}, "cuda", "NVIDIA driver"),
        ({}, "cuda:1", "the last GPU is 'cuda:0'"),
        ({"edit": lambda code: "#error broken"}, "cuda", "cannot compile"),
    ],
)
def test_an_unusable_gpu(settings, device, message):
    with emulated(**settings), pytest.raises(DeviceError, match=message):
        fit(device)


def test_a_shortage_says_how_much_is_needed():
    with emulated(memory=1000), pytest.raises(DeviceError) as caught:
        fit("cuda")
    needed = float(re.search(r"needs ([\d.]+) MiB", str(caught.value))[1])
    with emulated(memory=int((needed + 0.1) * 2**20)):
        assert_same_model()
    with emulated(memory=int((needed - 0.1) * 2**20)) as cupy, pytest.raises(DeviceError, match="needs"):
        cupy.cuda.runtime.memGetInfo = lambda: (1 << 30, 1 << 30)  # as if another process took it meanwhile
        fit("cuda")


def test_a_small_device_streams_bins_from_files_but_must_hold_the_rows(monkeypatch, tmp_path):
    case = {"n_rows": 30_000, "n_noise": 200, "max_bin": 8, "n_estimators": 1, "max_depth": 2}
    monkeypatch.setattr(Storage, "has_room", lambda *_: False)
    with emulated(memory=4 << 20), cramped(slice_bytes=100_000) as fits:
        assert len(assert_same_model(temp_dir=tmp_path, **case))
    (train,) = fits[0]
    assert train.index.storage.in_files >= train.index.pages[0].columns.nbytes > 4 << 20
    assert 0 < train.streamed[0].start < 15_000
    with emulated(memory=1 << 20), pytest.raises(DeviceError, match="scores, targets and gradients"):
        fit("cuda", **case)


def test_memory_follows_the_entries():
    def peak(**options):
        with emulated() as cupy:
            held = []
            callbacks = [lambda round: held.append(cupy.cuda.runtime.n_bytes)]
            fit(
                "cuda",
                n_rows=10_000,
                n_rare=200,
                max_bin=8,
                n_estimators=1,
                max_depth=1,
                callbacks=callbacks,
                **options,
            )
        return held[0]

    # Dense, a value takes two bytes. Sparse, one in twelve takes four, and a row takes eight.
    assert peak(sparse_threshold=0) - peak() > 10_000 * (200 * (2 - 4 / 12) - 8)


def test_a_batch_streams_the_bins_once_and_a_tree_only_its_features():
    with emulated() as cupy, cramped(0):
        nodes = fit("cuda", n_estimators=1, max_depth=3).forest.nodes
    n_split_on = len(set(nodes["feature"]) - {-1})
    assert sum(size for kind, size in cupy.log if kind == "stream") == 3001 * (3 * 8 + n_split_on)  # 8 vary


def test_an_error_while_streaming_leaves_nothing():
    with emulated() as cupy, cramped(0), pytest.raises(KeyboardInterrupt):
        cupy.cuda.runtime.streamWaitEvent = mock.Mock(side_effect=KeyboardInterrupt)  # with a copy under way
        fit("cuda")


def test_auto_does_not_stream(monkeypatch):
    monkeypatch.setattr(backends, "_FEWEST_VALUES_FOR_GPU", 1)
    case = {"n_rows": 30_000, "n_noise": 200, "max_bin": 8, "n_estimators": 1, "max_depth": 2}
    with emulated(memory=4 << 20) as cupy, cramped(slice_bytes=100_000):
        fit("auto", **case)
    assert not cupy.log


def test_the_numbered_gpu_alone_is_touched_and_all_is_given_back_after_an_error():
    with emulated(n_gpus=2) as cupy:
        with pytest.raises(ZeroDivisionError):
            fit("cuda:1", callbacks=[lambda round: 1 / 0])
        assert (cupy.cuda.runtime.used, cupy.cuda.runtime.n_bytes) == ({1}, 0)


def test_a_thread_gets_back_the_gpu_that_it_was_using():
    with emulated(n_gpus=3) as cupy:
        cupy.cuda.runtime.setDevice(2)
        fit("cuda:1", n_estimators=1)
        assert (cupy.cuda.runtime.used, cupy.cuda.runtime.current) == ({1, 2}, 2)


@pytest.mark.parametrize(
    ("fewest", "settings", "uses_gpu"),
    [(10**6, {}, False), (1, {}, True), (1, {"n_gpus": 0}, False), (1, {"memory": 1000}, False)],
)
def test_auto(monkeypatch, fewest, settings, uses_gpu):
    monkeypatch.setattr(backends, "_FEWEST_VALUES_FOR_GPU", fewest)
    with emulated(**settings) as cupy:
        assert_same_model("auto")
    assert bool(cupy.log) == uses_gpu


@pytest.mark.parametrize(("n_threads", "uses_gpu"), [(1, True), (2, True), (3, False)])
def test_auto_leaves_more_to_more_threads(monkeypatch, n_threads, uses_gpu):
    monkeypatch.setattr(backends, "_FEWEST_VALUES_FOR_GPU", 10_000)
    with emulated() as cupy:
        fit("auto", n_estimators=1, n_threads=n_threads)  # 3,001 rows of 9 features
    assert bool(cupy.log) == uses_gpu


@pytest.mark.parametrize("page_rows", [None, 500])
def test_a_level_costs_one_asynchronous_upload_seven_launches_and_one_download(page_rows):
    with emulated() as cupy, cramped(page_rows=page_rows):
        fit("cuda", n_estimators=1, max_depth=6)
    kinds = "".join("P" if what == "plan_partition" else kind[0] for kind, what in cupy.log)
    assert "d" + "alPllllld" * 5 + "al" in kinds


@pytest.mark.parametrize(
    ("shape", "n_launches", "n_blocking"),
    [({"max_depth": 8}, 57, 9), ({"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 63}, 113, 17)],
    ids=["depth 8", "63 leaves"],
)
def test_the_launches_and_blocking_copies_of_a_tree(shape, n_launches, n_blocking):
    with emulated() as cupy:
        fit("cuda", n_estimators=2, learning_rate=0.01, progress=False, **shape)
    first, second = (at for at, entry in enumerate(cupy.log) if entry == ("launch", "add_tree"))
    counts = collections.Counter(kind for kind, _ in cupy.log[first:second])
    assert (counts["launch"], sum(counts[kind] for kind in emulator.BLOCKING)) == (n_launches, n_blocking)


def test_uploads_that_fill_or_exceed_the_staging_memory(monkeypatch):
    monkeypatch.setattr(gpu_module, "_STAGING_BYTES", 4096)
    with emulated() as cupy, Gpu(None) as gpu:
        arrays = [np.arange(length) + length for length in (200, 201, 202, 513, 10_000)]
        uploaders = [ArrayUploader(gpu) for _ in arrays]
        gpu.commit()
        sent = [uploader.send(array)[0] for uploader, array in zip(uploaders, arrays, strict=True)]
        assert [kind for kind, _ in cupy.log] == ["async", "async", "wait", "async", "upload", "upload"]
        for buffer, array in zip(sent, arrays, strict=True):
            np.testing.assert_array_equal(gpu.download(buffer, np.empty_like(array)), array)


def test_nothing_of_the_data_size_crosses_per_tree():
    with emulated() as cupy:
        fit("cuda", n_rows=50_000, max_depth=4, subsample=0.5, sampling_method="gradient_based", progress=False)
    assert (
        max(size for kind, size in cupy.log[cupy.log.index(("launch", "transpose")) :] if kind != "launch") < 4096
    )


@pytest.mark.parametrize(
    "case",
    [*({"valid": 0.5} | case for case in POINTWISE), {"callbacks": [lambda round: None]}, {"progress": True}],
    ids=lambda case: case.get("objective", next(iter(case))),
)
def test_scoring_copies_back_only_sums(case):
    with emulated() as cupy:
        fit("cuda", n_rows=20_000, n_estimators=2, max_depth=1, **{"progress": False} | case)
    log = cupy.log[cupy.log.index(("launch", "transpose")) :]
    large = [pair for pair in itertools.pairwise(log) if pair[1][0] != "launch" and pair[1][1] >= 4096]
    assert set(large) == {(("launch", "sum_losses"), ("download", 2048 * 2 * 8))}


def test_the_training_targets_are_held_once():
    with emulated() as cupy:
        fit("cuda", n_rows=5000, n_estimators=1, weight="fractions", metric="mae")
    assert cupy.log.count(("upload", 5000 * 8)) == 3  # scores, targets and weights


def test_launches_are_checked():
    with emulated(), Gpu(None) as gpu:
        kernel, floats, integers = gpu.load("gradients")["log_sum_exp"], gpu.reserve(4, "f8"), gpu.reserve(4, "i8")
        for args in [
            (floats, 1, 4),
            (integers, 1, 4, floats),
            (np.zeros(4), 1, 4, floats),
            (floats, 1.0, 4, floats),
        ]:
            kernel(0, floats, 1, 4, floats)  # equal arguments that are packed already excuse nothing
            with pytest.raises(TypeError, match="log_sum_exp"):
                kernel(1, *args)
        with pytest.raises(OverflowError):
            kernel(1, floats, 2**31, 4, floats)


def test_groups_fit_shared_memory():
    groups = make_groups(np.array([256] * 35 + [2000, 20_000]), 2, emulator.SMALL["MaxSharedMemoryPerBlockOptin"])
    assert groups[["start", "shift", "n_cells"]].tolist() == [(0, 0, 0), (1, 2, 16_000), (5, 5, 16_384)]
    assert sorted(groups["lines"][groups["lines"] >= 0]) == list(range(37))


@pytest.mark.parametrize(("noise", "status", "verdict"), [("1e-12", 0, "the same model"), ("1e12", 1, "differs")])
@pytest.mark.filterwarnings("ignore:no tree made a split")  # on the faulty device
def test_the_check_command(capsys, noise, status, verdict):
    with emulated(edit=lambda code: code.replace("NOISE = 1e-12", f"NOISE = {noise}")):
        assert main(["check"]) == status
    assert verdict in capsys.readouterr().out


def test_the_cpu_needs_neither_cupy_nor_polars():
    script = """
import sys
sys.modules["polars"] = None
class Refuse:
    def find_spec(self, name, *_):
        assert name != "cupy"
sys.meta_path.insert(0, Refuse())
import pyarrow as pa
from plboost.training.arrow import fit_table
print(fit_table(pa.table({"x": [1, 2, 3], "y": [1, 2, 3]}), "y", n_estimators=2, device="auto").n_rounds)
"""
    package = Path(plboost.__file__).parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=package.parent).split() == [b"2"]
    importers = [path.name for path in package.rglob("*.py") if re.search(r"(import|from) cupy", path.read_text())]
    assert importers == ["gpu.py"]
