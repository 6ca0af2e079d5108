"""A program loads the library, runs a model, unloads it, and repeats."""

import json

import pytest

SETTLING_ROUNDS = 4  # The loader and the driver allocate what they then keep.
ROUNDS = 16  # Even, since the loader's own tables alternate between two sizes.

# A leaked block takes at least 32 bytes a round. Less is malloc giving out a slightly larger block.
HEAP_NOISE = 16 * ROUNDS

# Otherwise malloc counts as in use the free blocks in its caches, each thread's arena, and the
# thread-local storage of an ended thread, which stays with its cached stack.
TUNABLES = ["malloc.tcache_count=0", "malloc.arena_max=1", "pthread.stack_cache_size=0"]
EXACT_MALLOC = {"GLIBC_TUNABLES": ":".join(f"glibc.{each}" for each in TUNABLES)}


@pytest.fixture
def growth(device, build_dir, tool, tmp_path):
    """How much more of each thing the process holds after ROUNDS than before them."""
    # The first round then loads NVRTC, without which background work keeps the library mapped.
    env = {**EXACT_MALLOC, "SHAPEVM_CACHE_DIR": tmp_path}

    def measure(*flags):
        arguments = [
            build_dir / "libshapevm.so",
            "cpu" if device == "cpu" else "cuda",
            SETTLING_ROUNDS + ROUNDS,
            *flags,
        ]
        if device == "emulator":
            done = tool("emulate")(build_dir / "tests/reload", *arguments, env=env)
        else:
            done = tool("tests/reload")(*arguments, env=env)
        rounds = [json.loads(line) for line in done.stdout.splitlines()]
        return {name: held - rounds[-1 - ROUNDS][name] for name, held in rounds[-1].items()}

    return measure


def test_the_library_unloads_and_leaves_nothing_on_the_host(device, growth):
    if device == "gpu":
        pytest.skip("the real driver's own allocations come and go")
    grown = growth()
    assert grown.pop("heap") < HEAP_NOISE
    assert grown == {"threads": 0, "files": 0, "device": 0}


def test_the_library_leaves_nothing_in_the_hosts_context(device, growth):
    if device == "cpu":
        pytest.skip("the CPU has no context")
    grown = growth("--hold-context")
    del grown["heap"]  # While a context lives, the emulator too remembers what was freed in it.
    assert grown == {"threads": 0, "files": 0, "device": 0}
