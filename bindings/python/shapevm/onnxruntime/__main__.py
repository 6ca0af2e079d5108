"""Runs a Python program with ShapeVM first in each of its ONNX Runtime sessions."""

import argparse
import os
import runpy
import sys
from pathlib import Path
from typing import get_args

from shapevm._errors import InvalidError
from shapevm._runtime import Precision
from shapevm.onnxruntime import install


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m shapevm.onnxruntime",
        usage="%(prog)s [options] (FILE | -m MODULE) [ARGS ...]",
        description=__doc__,
        allow_abbrev=False,
    )
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    parser.add_argument("--precision", default="exact", choices=get_args(Precision))
    parser.add_argument("--cache-dir", type=Path, metavar="DIR", help="the disk cache of kernels")
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="precompiled kernels")
    parser.add_argument("--host-tensors", action="store_true", help="keep no tensor on the GPU")
    parser.add_argument("-v", "--verbose", action="store_true", help="say what ShapeVM takes")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if not flags.command:
        parser.error("give the program's file, or -m and its module")
    target = flags.command[0]
    if not flags.is_module and not Path(target).exists():
        parser.error(f"there is no file {target!r}; for a module, put -m before it")

    if flags.verbose:
        os.environ["SHAPEVM_LOG"] = "info"
    try:
        install(
            flags.device,
            precision=flags.precision,
            # The program may change its working folder.
            cache_dir=flags.cache_dir and flags.cache_dir.absolute(),
            bundle=flags.bundle and flags.bundle.absolute(),
            host_tensors=flags.host_tensors,
        )
    except InvalidError as error:
        parser.error(str(error))

    sys.argv = flags.command
    if flags.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = str(Path(target).resolve().parent)  # As Python itself does.
    # So `__file__` is absolute, as under Python itself, and outlasts a change of working folder.
    runpy.run_path(str(Path(target).absolute()), run_name="__main__")


if __name__ == "__main__":
    main()
