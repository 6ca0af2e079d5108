"""How weights are stored: in the model, beside it, past 2 GB, and damaged."""

import os
import random
import sys

import numpy as np
import onnx
import pytest
from library import DTYPES, ShapeVmError
from models import assert_same, everywhere, f32, i64, noise, resident_bytes, single, wrap
from onnx import TensorProto, helper, numpy_helper

import shapevm

WEIGHTS = noise(100)


def holding(tensor):
    """A model whose output "w" is a stored tensor."""
    model = wrap([], {}, ["w"])
    model.graph.initializer.append(tensor)
    return model


def external(shape, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=shape)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(model, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("raw", [False, True])
def test_every_type_loads_from_raw_and_from_listed_values(run_cpu, dtype, raw):
    values = np.array([[0, 1, -2], [100, -128, 3]]).astype(dtype)
    data = values.tobytes() if raw else values
    tensor = helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(dtype), [2, 3], data, raw)
    assert_same(run_cpu(holding(tensor)), [values], 0, 0)


@pytest.mark.parametrize("shift", range(8))
def test_raw_data_may_lie_at_any_alignment(vmrun, tmp_path, shift):
    values = noise(100, dtype=np.float64)
    model = wrap([helper.make_node("Neg", ["w"], ["y"])], {}, ["y"], stored={"w": values})
    model.producer_name = "p" * shift
    assert_same([vmrun.run(save(model, tmp_path / "model.onnx")).outputs["y"]], [-values], 0, 0)


@pytest.mark.parametrize("offset", [0, 3, 4096])
def test_external_data_is_read_from_its_offset(vmrun, tmp_path, offset):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + b"rest")
    model = holding(external([100], location="data/w.bin", offset=offset))
    assert_same([vmrun.run(save(model, tmp_path / "model.onnx")).outputs["w"]], [WEIGHTS], 0, 0)


def test_a_model_named_without_a_folder_finds_its_data(vmrun_cpu, tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    save(holding(external([100], location="w.bin")), tmp_path / "model.onnx")
    vmrun_cpu("model.onnx", "-o", "out", cwd=tmp_path)
    assert_same([np.load(tmp_path / "out" / "w.npy")], [WEIGHTS], 0, 0)


def hub_cache(root, shared):
    """A model's path in Hugging Face's layout. The `shared` blobs lie in the cache's own store."""
    blobs, snapshot = root / "models--a--b/blobs", root / "models--a--b/snapshots/main/onnx"
    save(holding(external([100], location="model.onnx_data")), blobs / "1a")
    WEIGHTS.tofile(blobs / "2b")
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    for blob in shared:
        os.renames(blobs / blob, root / "blobs" / blob / (blob * 32))
        (blobs / blob).symlink_to(f"../../blobs/{blob}/{blob * 32}")
        (root / "blobs/.huggingface-shared-blobs").touch()
    return snapshot / "model.onnx"


@pytest.mark.parametrize("shared", [[], ["1a"], ["2b"], ["1a", "2b"]], ids=str)
def test_a_hub_cache_of_symbolic_links_works(vmrun_cpu, tmp_path, shared):
    assert_same([vmrun_cpu.run(hub_cache(tmp_path, shared)).outputs["w"]], [WEIGHTS], 0, 0)


@pytest.mark.parametrize("link", ["models--a--b/blobs/2b", "blobs/2b/" + "2b" * 32])
def test_a_link_out_of_a_hub_cache_is_refused(vmrun_cpu, tmp_path, link):
    model = hub_cache(tmp_path, ["1a", "2b"])
    WEIGHTS.tofile(tmp_path / "token")
    (tmp_path / link).unlink()
    (tmp_path / link).symlink_to(tmp_path / "token")
    assert "outside the model's folder" in vmrun_cpu(model, status=1).stderr


def test_a_store_counts_only_if_it_is_marked_and_is_the_models_own(vmrun_cpu, tmp_path):
    model = hub_cache(tmp_path / "hub", ["2b"])
    stranger = save(onnx.load(model, load_external_data=False), tmp_path / "hub/a/b/model.onnx")
    stranger.with_suffix(".onnx_data").symlink_to(model.with_suffix(".onnx_data"))
    assert "outside the model's folder" in vmrun_cpu(stranger, status=1).stderr
    (tmp_path / "hub/blobs/.huggingface-shared-blobs").unlink()
    assert "outside the model's folder" in vmrun_cpu(model, status=1).stderr


@pytest.mark.parametrize("path", ["/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"])
def test_a_model_from_a_descriptor_has_no_folder(vmrun_cpu, tmp_path, path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    model = save(holding(external([100], location="w.bin")), tmp_path / "model.onnx")
    reader, writer = os.pipe()
    os.write(writer, model.read_bytes())
    os.close(writer)
    with model.open() as file, os.fdopen(reader) as pipe:
        for stdin in file, pipe:
            assert "has no folder" in vmrun_cpu(path, stdin=stdin, status=1).stderr


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../model-other/w.bin"}, "outside the model's folder"),
        ({"location": "sub/../../model-other/w.bin"}, "outside the model's folder"),
        ({"location": "{root}/model-other/w.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "linked/w.bin"}, "outside the model's folder"),
        ({"location": "absent.bin"}, '"absent.bin": No such file'),
        ({"location": "sub"}, "not a regular file"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "pointer"}, '"pointer": this is a Git LFS pointer'),
        ({"location": ""}, "it has no name"),
        ({}, "has no location"),
        ({"location": "w.bin", "offset": 4}, "it has 400 bytes, but 400 are needed at offset 4"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "is cut short"),
        ({"location": "w.bin", "offset": -4}, 'offset "-4" is not a byte count'),
        ({"location": "w.bin", "length": 8}, "takes 400 bytes, but 8 are stored"),
    ],
)
def test_bad_external_data_is_refused(vmrun_cpu, tmp_path, entries, message):
    folder, other = tmp_path / "model", tmp_path / "model-other"
    (folder / "sub").mkdir(parents=True)
    other.mkdir()
    for place in (folder, other):
        WEIGHTS.tofile(place / "w.bin")
    (folder / "link.bin").symlink_to(other / "w.bin")
    (folder / "linked").symlink_to(other)
    os.mkfifo(folder / "pipe")
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n".ljust(400))
    entries = {key: str(value).format(root=tmp_path) for key, value in entries.items()}
    path = save(holding(external([100], **entries)), folder / "model.onnx")
    assert message in vmrun_cpu(path, status=1).stderr


@pytest.mark.parametrize("start", [b"<htm", b"\x1f\x8b\x08\x00"])
def test_external_data_may_start_like_another_file(vmrun_cpu, tmp_path, start):
    (tmp_path / "w.bin").write_bytes(start)
    model = save(holding(external([1], location="w.bin")), tmp_path / "model.onnx")
    assert vmrun_cpu.run(model).outputs["w"].tobytes() == start


@pytest.mark.parametrize("producer", ["ORTModule", "TFL3 to ONNX"])
def test_a_producers_name_is_no_magic_number(run_cpu, producer):
    model = holding(numpy_helper.from_array(WEIGHTS, "w"))
    model.producer_name = producer
    assert model.SerializeToString()[4:8] == producer[:4].encode()
    assert_same(run_cpu(model), [WEIGHTS], 0, 0)


@pytest.mark.parametrize("page", [b"<!-- Sign in -->", b"\n<head>", b'<?xml version="1.0"?>'])
def test_a_page_in_place_of_a_model_says_so(run_cpu, page):
    with pytest.raises(ShapeVmError, match="this is an XML or HTML page"):
        run_cpu(page)


def test_a_model_in_memory_cannot_reach_for_files(run_cpu):
    with pytest.raises(ShapeVmError, match="only a model that is loaded from its path"):
        run_cpu(holding(external([100], location="w.bin")))


def test_a_model_in_memory_may_stand_for_a_file_that_does_not_exist(tmp_path):
    WEIGHTS.tofile(tmp_path / "w.bin")
    content = holding(external([100], location="w.bin")).SerializeToString()
    model = shapevm.load(content, path=tmp_path / "absent.onnx", device="cpu")
    assert_same([np.asarray(model())], [WEIGHTS], 0, 0)


def peak_bytes(vmrun, *arguments):
    """A run's peak resident memory. A small launcher keeps this process's own out of the figure."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    launcher = type(vmrun)((sys.executable, "-c", script, *vmrun.command))
    return 1024 * int(launcher(*arguments).stdout.split()[-1])


def last_row_of(tensor):
    model = wrap([helper.make_node("Gather", ["w", "i"], ["y"])], {}, ["y"], stored={"i": i64(-1)})
    model.graph.initializer.append(tensor)
    return model


def test_weights_past_4_gb_load_and_a_hole_takes_no_memory(vmrun_cpu, tmp_path):
    rows = 12_000_000
    with (tmp_path / "w.bin").open("wb") as file:  # A hole, and then one row.
        file.seek((rows - 1) * WEIGHTS.nbytes)
        file.write(WEIGHTS.tobytes())
    path = save(last_row_of(external([rows, 100], location="w.bin")), tmp_path / "model.onnx")
    assert peak_bytes(vmrun_cpu, path, "-o", tmp_path) < 100 << 20
    assert_same([np.load(tmp_path / "y.npy")], [WEIGHTS], 0, 0)


@pytest.mark.parametrize("beside", [False, True])
def test_weights_are_held_once_however_they_are_aligned(tmp_path, beside):
    table = np.ones((9 << 10, 1 << 10), np.float32)  # So large that malloc gives it back at once.
    for shift in range(4):
        if beside:
            (tmp_path / "w.bin").write_bytes(bytes(shift) + table.tobytes())
            model = last_row_of(external(table.shape, location="w.bin", offset=shift))
        else:
            model = last_row_of(numpy_helper.from_array(table, "w"))
            model.producer_name = "p" * shift
        path = save(model, tmp_path / "model.onnx")
        before = resident_bytes()
        loaded = shapevm.load(path, "cpu")
        assert round((resident_bytes() - before) / table.nbytes) == 1
        assert_same([loaded()], [table[-1]], 0, 0)
        del loaded


@everywhere
@pytest.mark.parametrize("kind", ["bytecode", "onnx", "external"])
@pytest.mark.parametrize("keeps_size", [False, True])
def test_rewriting_a_file_changes_no_model_that_is_loaded(runtime, tmp_path, kind, keeps_size):
    table = noise(300, 100)
    path = rewritten = tmp_path / "model"
    if kind == "external":
        rewritten = tmp_path / "w.bin"
        rewritten.write_bytes(table.tobytes())
        save(last_row_of(external(table.shape, location="w.bin")), path)
    else:
        save(last_row_of(numpy_helper.from_array(table, "w")), path)
    if kind == "bytecode":
        shapevm.load(path, "cpu").save(path)

    called, uncalled = runtime.load(path), runtime.load(path)
    called()
    rewritten.write_bytes(bytes(rewritten.stat().st_size if keeps_size else 0))
    uncalled.save(tmp_path / "saved.bc")
    for model in called, uncalled, runtime.load(tmp_path / "saved.bc"):
        assert_same([model()], [table[-1]], 0, 0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [1 << 38], "raw_data": b"1234"}, "takes 1099511627776 bytes, but 4 are stored"),
        ({"dims": [3], "float_data": [1, 2]}, "takes 12 bytes, but 8 are stored"),
        ({"dims": [-1]}, "negative or too large"),
        ({"dims": [1 << 40, 1 << 40]}, "negative or too large"),
        ({"data_type": TensorProto.COMPLEX64}, "element type complex64 is not supported"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(run_cpu, fields, message):
    tensor = TensorProto(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    with pytest.raises(ShapeVmError, match=f'tensor "w": .*{message}'):
        run_cpu(holding(tensor))


def test_a_model_cut_short_anywhere_says_so(run_cpu):
    model, x = single("Tile", f32([1, 2]), [3])
    data = model.SerializeToString()
    for size in range(2, len(data)):
        with pytest.raises(ShapeVmError, match="cut short"):
            run_cpu(data[:size], x)


def test_damaged_models_give_an_error_or_a_result(run_cpu):
    x = noise(1, 2, 4, 4)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1, 1, 1, 1]),
        helper.make_node("MaxPool", ["c"], ["p"], kernel_shape=[2, 2]),
        helper.make_node("Softmax", ["p"], ["y"], axis=1),
    ]
    data = wrap(nodes, {"x": x}, ["y"], stored={"w": noise(1, 2, 1, 1)}).SerializeToString()
    generator, messages = random.Random(0), []
    for _ in range(3000):
        damaged = bytearray(data)
        damaged[generator.randrange(len(data))] ^= 1 << generator.randrange(8)
        try:
            run_cpu(bytes(damaged), x)
        except ShapeVmError as error:
            messages.append(str(error))
    assert len(messages) > 1000
    assert [message for message in messages if not message or "\n" in message] == []


def test_an_input_may_be_an_onnx_tensor(vmrun_cpu, tmp_path):
    model, x = single("Neg", noise(2, 3))
    onnx.save_tensor(numpy_helper.from_array(x), tmp_path / "x.pb")
    result = vmrun_cpu.run(save(model, tmp_path / "model.onnx"), {}, "-i", f"x0={tmp_path}/x.pb")
    assert_same([result.outputs["y0"]], [-x], 0, 0)
