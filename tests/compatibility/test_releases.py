"""What each release wrote and promised still holds. freeze.py makes a release's folder."""

import os
import re
import struct

import freeze
import numpy as np
import pytest
from freeze import HERE, ROOT, output_of

CC = (os.environ.get("CC", "cc"), "-Wall", "-Werror")
TODAY = ROOT / "include"


@pytest.fixture(params=sorted(HERE.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


def test_bytecode_gives_the_same_results(release, vmrun_cpu):
    x = np.array([[1, 2], [-9, 4]], np.float32)
    outputs = vmrun_cpu.run(release / "program.bc", {"x": x}).outputs
    assert outputs["y"].tolist() == [[8, 50, 50], [-4, 28, 28]]
    integers = [1, -(2**7), -(2**15), -(2**31), -(2**63), 255, 65535, 2**32 - 1, 2**63]
    assert outputs["numbers"].tolist() == [*integers, 0.5, -0.25, 0.125, 0.1, 4]
    outputs = vmrun_cpu.run(release / "program.bc", {"x": x, "on": np.array(False)}).outputs
    assert outputs["y"].tolist() == [[12, 46, 46], [1, 24, 24]]


def test_bytecode_is_the_same_program(release, tool):
    old = tool("vmc")(release / "program.bc", "--disassemble").stdout
    assert "func append" in old
    today = tool("vmc")(HERE / "program.svm", "--disassemble").stdout
    if release.name == "0.1.0":  # It had no metadata, which is printed first.
        today = today.removeprefix('metadata alphabet = "abc"\n\n')
    else:
        assert 'metadata alphabet = "abc"' in old
        assert "func loosely(x: loose f32[n], y: loose f32[n])" in old
    assert today.startswith(old)


def test_a_bundle_serves_or_says_to_rebuild_it(release, vmrun_cuda, tmp_path, request):
    def run(target, *flags, **options):
        call = (release / "program.bc", *freeze.BUNDLED_CALL, "--check", "--cache-dir", tmp_path)
        return vmrun_cuda(*call, "--kernels", release / f"{target}.kernels", *flags, **options)

    runs = {target: run(target, status=None) for target in freeze.TARGETS}
    fitting = [target for target, done in runs.items() if "device cannot run" not in done.stderr]
    if not fitting and request.node.get_closest_marker("gpu"):
        pytest.skip("no bundle is for this GPU")
    assert fitting, runs
    done = runs[fitting[0]]
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("rebuild it") <= 1

    # `emulate` sets the variable itself, so `env` goes between it and vmrun.
    *before, program, flag, device = vmrun_cuda.command
    without = ("env", "SHAPEVM_NVRTC_LIBRARY=/no/nvrtc")
    vmrun_cuda = type(vmrun_cuda)((*before, *without, program, flag, device))
    done = run(fitting[0], "--cache-dir", tmp_path / "empty", status=None)
    assert done.returncode == 0 or re.search("bundle .* (rebuild|vmc)", done.stderr), done.stderr


@pytest.mark.parametrize(("name", "at"), [("program.bc", 8), ("sm_86.kernels", 16)])
def test_a_file_from_a_newer_version_says_so(release, vmrun_emulated, tmp_path, name, at):
    newer = tmp_path / name
    newer.write_bytes((release / name).read_bytes()[:at] + struct.pack("<I", 1000) + bytes(40))
    files = [newer] if name == "program.bc" else [release / "program.bc", "--kernels", newer]
    message = vmrun_emulated(*files, *freeze.BUNDLED_CALL, status=1).stderr
    assert "from a newer version of ShapeVM: its format is version 1000" in message


def test_a_program_built_with_the_header_runs(release, build_dir, tmp_path):
    library = (f"-L{build_dir}", "-lshapevm", f"-Wl,-rpath,{build_dir}")
    output_of(
        *CC, "-std=c99", "-I", release, HERE / "client.c", "-o", tmp_path / "client", *library
    )
    lines = output_of(tmp_path / "client", release / "program.bc").splitlines()
    assert lines == ["cpu float32 2 -4", "1 run, poison a5", "not found: 1"]


def fields_of(body):
    """Gives (type, name, extent). Padding is left out, since a later option may take its place."""

    def flatten(union):
        return re.sub(r"(\w+);", rf"{union[2]}.\1;", union[1])

    body = re.sub(r"union {(.*?)} (\w+);", flatten, body, flags=re.S)
    fields = re.findall(r"([^;]*?)([\w.]+)(\[\w+\])?;", body)
    return [field for field in fields if not field[1].endswith("padding")]


def test_the_header_keeps_its_layouts_numbers_and_prototypes(release, tmp_path):
    """The old header's compiler works out each fact, and today's must agree."""
    header = re.sub("//.*", "", (release / freeze.HEADER).read_text())
    facts = [(name, "==") for name in re.findall(r"\b(SVM_\w+) =", header)]
    declarations = re.findall(r"^(?:SVM_API |typedef )[^;{]*;", header, re.M)
    for body, name in re.findall(r"^typedef struct \w+ {(.*?)^} (\w+);", header, re.S | re.M):
        facts.append((f"sizeof({name})", ">="))
        for kind, field, extent in fields_of(body):
            facts.append((f"offsetof({name}, {field})", "=="))
            alias = f"field_{len(facts)}_{field.replace('.', '_')}"
            declarations.append(f"typedef {kind} {alias}{extent};")
            declarations.append(f"typedef __typeof__((({name}*)0)->{field}) {alias};")
    assert {("SVM_FLOAT64", "=="), ("offsetof(svm_view, ordinal)", "==")} <= set(facts)

    def source(name, *lines):
        (tmp_path / name).write_text("\n".join([f"#include <{freeze.HEADER}>", *lines]))
        return tmp_path / name

    prints = [f'printf("%ld\\n", (long){fact});' for fact, _ in facts]
    old = source("old.c", "#include <stdio.h>", "int main(void) {", *prints, "}")
    output_of(*CC, "-I", release, old, "-o", tmp_path / "old")
    values = zip(facts, output_of(tmp_path / "old").split(), strict=True)
    claims = [f'_Static_assert({fact} {how} {value}, "{fact}");' for (fact, how), value in values]
    new = source("new.c", *claims, *declarations)
    output_of(*CC, "-std=c11", "-fsyntax-only", "-I", TODAY, new)


def test_the_library_keeps_its_symbols(release, build_dir):
    assert set((release / "symbols.txt").read_text().split()) <= set(freeze.symbols(build_dir))


def test_the_library_keeps_its_soname(build_dir):
    assert "soname: [libshapevm.so.0]" in output_of("readelf", "-d", build_dir / "libshapevm.so")


def slots_only_grew(old, new):
    """From "x, axes?" or "parts...". Names may change, since calls go by position."""
    old, new = ([re.sub(r"\w", "", slot) for slot in text.split()] for text in (old, new))
    old, new = ([mark.strip(",") for mark in marks] for marks in (old, new))
    kept = all(before in (after, "") for before, after in zip(old, new, strict=False))
    return len(new) >= len(old) and kept and set(new[len(old) :]) <= {"?"}


def attributes_of(text):
    """Gives (default, kinds or words, is required) by name, from "axis=0 mode=a/b to:type?"."""
    attributes = {}
    for name, mark, listed, optional in re.findall(r"(\w+)([=:])([^ ?]+)(\??)", text):
        words = listed.split("/")
        default = words[0] if mark == "=" else None
        attributes[name] = (default, set(words), mark == ":" and not optional)
    return attributes


def attributes_only_grew(old, new):
    old, new = attributes_of(old), attributes_of(new)
    for name, (default, words, required) in old.items():
        new_default, new_words, still_required = new.pop(name, (None, set(), True))
        if new_default != default or not words <= new_words or (still_required and not required):
            return False
    return not any(required for _, _, required in new.values())


def only_grew(old, new):
    checks = (str.__eq__, slots_only_grew, attributes_only_grew, slots_only_grew)
    parts = zip(checks, old.split(";"), new.split(";"), strict=True)
    return all(check(before, after) for check, before, after in parts)


@pytest.mark.parametrize(
    ("new", "allowed"),
    [
        ("f; a, k?, more?; axis=0 mode=a/b/c to:type end:int? n=1; y, z?", True),
        ("f; x?, k?; axis=0 mode=a/b to:type?; y", True),
        ("f; x; axis=0 mode=a/b to:type; y", False),
        ("f; x, k; axis=0 mode=a/b to:type; y", False),
        ("f; x, k?; axis=1 mode=a/b to:type; y", False),
        ("f; x, k?; axis=0 mode=b/a to:type; y", False),
        ("f; x, k?; axis=0 mode=a/c to:type; y", False),
        ("f; x, k?; axis=0 mode=a/b; y", False),
        ("f; x, k?; axis=0 mode=a/b to:type end:int; y", False),
        ("f; x, k?; axis=0 mode=a/b to:type; y, z", False),
    ],
)
def test_which_changes_keep_an_ops_old_calls_valid(new, allowed):
    assert only_grew("f; x, k?; axis=0 mode=a/b to:type; y", new) == allowed


@pytest.mark.parametrize(
    ("old", "new", "allowed"),
    [
        ("format:a/b", "format:c/b/a?", True),
        ("format:a/b?", "format:a/b/c?", True),
        ("format:a/b?", "format:a/b", False),
        ("format:a/b?", "format=a/b", False),
        ("format=a/b", "format:a/b", False),
        ("end:int?", "end:int", False),
        ("", "format:a/b", False),
    ],
)
def test_an_attribute_may_not_become_required(old, new, allowed):
    assert attributes_only_grew(old, new) == allowed


def test_ops_only_grow(release):
    today = {line.split(";")[0]: line for line in freeze.ops()}
    lines = (release / "ops.txt").read_text().splitlines()
    assert any(line.startswith("topk;") for line in lines)
    for old in lines:
        new = today.get(old.split(";")[0])
        assert new and only_grew(old, new), f"{old} became {new}"
