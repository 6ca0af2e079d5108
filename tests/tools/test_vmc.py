"""vmc: bytecode, assembly and plans."""

import json
import math

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

FULL_SIZE = ("--shape", "x=60x1000x1000")


@pytest.fixture
def topk(tmp_path):
    def info(name, kind, last):
        return helper.make_tensor_value_info(name, kind, ["a", "b", last])

    graph = helper.make_graph(
        [helper.make_node("TopK", ["x", "k"], ["values", "indices"])],
        "topk",
        [info("x", onnx.TensorProto.FLOAT, "n")],
        [info("values", onnx.TensorProto.FLOAT, 10), info("indices", onnx.TensorProto.INT64, 10)],
        [onnx.numpy_helper.from_array(np.int64([10]), "k")],
    )
    path = tmp_path / "topk.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)]), path)
    return path


@pytest.fixture
def plan(vmc):
    def launches(model, *flags):
        no_cuda = {"SHAPEVM_CUDA_LIBRARY": "/no/driver", "SHAPEVM_NVRTC_LIBRARY": "/no/nvrtc"}
        done = vmc(model, "--target", "sm_86", "--plan", *flags, env=no_cuda)
        return json.loads(done.stdout)["launches"]

    return launches


def test_bytecode_from_onnx_runs_on_the_same_kernels(vmc, vmrun, topk, tmp_path):
    vmc(topk, "-o", tmp_path / "model.bc")
    x = np.random.default_rng(0).standard_normal((3, 5, 1000), np.float32)
    vmrun.run(topk, {"x": x})
    result = vmrun.run(tmp_path / "model.bc", {"x": x})
    assert_array_equal(result.outputs["indices"], np.argsort(-x, kind="stable")[..., :10])
    assert_array_equal(result.outputs["values"], -np.sort(-x)[..., :10])
    assert result.stats["kernels_compiled"] == 0


def test_disassembly_assembles_to_the_same_bytecode(vmc, topk, tmp_path):
    (tmp_path / "model.svm").write_text(vmc(topk, "-o", tmp_path / "a.bc", "--disassemble").stdout)
    vmc(tmp_path / "model.svm", "-o", tmp_path / "b.bc")
    assert (tmp_path / "a.bc").read_bytes() == (tmp_path / "b.bc").read_bytes()


def test_a_model_is_known_by_content_and_can_replace_itself(vmc, vmrun_cpu, topk):
    vmc(topk, "-o", topk)
    assert "indices: int64[1,1,10]" in vmrun_cpu(topk, "--shape", "x=1x1x20").stdout


@pytest.mark.parametrize("flags", ["--kernels topk.onnx", "--kernels link", "-o a --kernels ./a"])
def test_a_bundle_replaces_neither_the_model_nor_its_bytecode(vmc, topk, tmp_path, flags):
    (tmp_path / "link").symlink_to(topk)
    done = vmc(topk, "--target", "sm_86", *flags.split(), cwd=tmp_path, status=2)
    assert "--kernels would overwrite" in done.stderr


def test_plans_one_launch_with_no_gpu(plan, topk):
    [launch] = plan(topk, *FULL_SIZE)
    assert set(launch) >= {"kernel", "grid", "block", "shared_bytes"}
    assert "reason" not in launch
    assert math.prod(launch["block"]) <= 1024


def test_a_retiled_plan_fits_and_says_what_was_asked(plan, topk):
    [free] = plan(topk, *FULL_SIZE)
    launches = plan(topk, *FULL_SIZE, "--max-grid", "7,3,2", "--max-block", 64)
    assert len(launches) > 1
    for launch in launches:
        assert all(size <= limit for size, limit in zip(launch["grid"], (7, 3, 2), strict=True))
        assert math.prod(launch["block"]) <= 64
        assert launch["asked"] == {key: free[key] for key in ("grid", "block", "shared_bytes")}
        assert "over the limit" in launch["reason"]


@pytest.mark.parametrize(
    ("kind", "inner", "columns", "lengths"),
    [("f16", 2048, 1024, (400, 800)), ("f32", 768, 768, (100, 200)), ("f32", 512, 256, (400, 800))],
)
def test_a_limit_gives_a_whole_range_one_order_of_sums(vmc, program, kind, inner, columns, lengths):
    inputs = f"x: {kind}[n, {inner}], z: {kind}[{inner}, {columns}]"
    model = program(f"func main({inputs}) -> (y) {{\n y = matmul(x, z)\n return y\n}}")

    def kernels(length, form):
        flags = ("--shape", f"x={length}x{inner}", "--forms", form, "--max-block", 256)
        done = vmc(model, "--target", "sm_90", "--plan", *flags)
        return tuple(launch["kernel"] for launch in json.loads(done.stdout)["launches"])

    assert len({kernels(length, form) for length in lengths for form in ("exact", "general")}) == 1


def test_a_tied_cache_is_not_copied(plan, program):
    step = program(
        "func main(cache: f32[1,4096,64], row: f32[1,1,64], at: i64[1]) -> (next) {\n"
        " next = tensor_scatter(cache, row, at)\n return next\n}"
    )

    def threads(*flags):
        return sum(math.prod(launch["grid"] + launch["block"]) for launch in plan(step, *flags))

    assert threads("--tie", "next=cache") < 4096 < threads()


def test_a_pattern_ties_every_pair_that_fits(plan, program):
    step = program(
        "func main(old_k: f32[1,4096,64], old_v: f32[1,4096,64], row: f32[1,1,64], at: i64[1])"
        " -> (new_v, new_k, other) {\n k = tensor_scatter(old_k, row, at)\n"
        " v = tensor_scatter(old_v, row, at)\n other = neg(row)\n return v, k, other\n}"
    )
    both = plan(step, "--tie", "new_k=old_k", "--tie", "new_v=old_v")
    assert plan(step, "--tie", "new_*=old_*") == both
    assert plan(step, "--tie", "new*k=old*k") not in (both, plan(step))


@pytest.mark.integration  # It takes ten seconds to reach the limit.
def test_the_plan_of_an_endless_loop_ends(vmc, program):
    endless = program("func main(x: f32[100]) -> (y) {\n again: x = tanh(x)\n jump again\n}")
    done = vmc(endless, "--plan", "--target", "sm_86", status=1)
    assert f"more than the {2**17} launches" in done.stderr


@pytest.mark.parametrize(
    ("model", "flags", "status", "message"),
    [
        ("add.svm", "", 2, "nothing to do"),
        ("add.svm", "--plan", 2, "needs a --target"),
        ("add.svm", "--plan --target sm_12", 2, "sm_12"),
        ("add.svm", "--plan --disassemble --target sm_86", 2, "not both"),
        ("add.svm", "--disassemble --shape a=1x1", 2, "need --plan"),
        ("add.svm", "--disassemble --tie sum=a", 2, "need --plan"),
        ("add.svm", "--plan --target sm_86 --shape a=1x1 --tie sum=c", 1, 'no input is named "c"'),
        (
            "add.svm",
            "--plan --target sm_86 --shape a=1x1 --tie s*=a*",
            1,
            'no input is named "aum"',
        ),
        (
            "add.svm",
            "--plan --target sm_86 --shape a=1x1 --tie x*=a*",
            1,
            'no output is named "x*"',
        ),
        ("add.svm", "--plan --target sm_86 --shape a=1x1 --tie s*=a", 1, "one * on each side"),
        ("add.svm", "--disassemble --sample a.npz", 2, "need --kernels"),
        ("add.svm", "--plan --target sm_86", 1, "--shape a=8x8"),
        ("add.svm", f"--plan --target sm_86 --shape a={2**40}x{2**40}", 1, "too large"),
        ("add.svm", "-o /no/folder/a.bc", 1, "/no/folder/a.bc"),
        ("newton.svm", "--plan --target sm_86 --shape x=1000", 1, "data"),
        ("missing.onnx", "--disassemble", 1, "missing.onnx"),
        ("topk.c", "--disassemble", 1, "not a model"),
    ],
)
def test_failures_are_one_line(vmc, examples, model, flags, status, message):
    done = vmc(examples / model, *flags.split(), status=status)
    [line] = done.stderr.splitlines()
    assert message in line
    assert done.stdout == ""
