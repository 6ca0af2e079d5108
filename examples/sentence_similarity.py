#!/usr/bin/env python3
"""Ranks sentences by how close they are in meaning to the first, with MiniLM and vmrun.

Needs numpy, tokenizers and huggingface_hub. The first run downloads the model, which is 90 MB.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I make my program run faster?",
    "The bakery opens at seven on Sundays.",
    "Tips for speeding up slow code",
    "She runs faster than anyone on her team.",
]


def tokenize(sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # To the longest sentence.
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([each.ids for each in encodings], np.int64),
        "attention_mask": np.array([each.attention_mask for each in encodings], np.int64),
        "token_type_ids": np.array([each.type_ids for each in encodings], np.int64),
    }


def embed(sentences: list[str], vmrun: Path, device: str) -> NDArray[np.float32]:
    """One unit vector a sentence: the direction of the mean of its tokens' states."""
    inputs = tokenize(sentences)
    model = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        command = [str(vmrun), model, "--device", device, "-o", folder]
        for name, array in inputs.items():
            np.save(f"{folder}/{name}.npy", array)
            command += ["-i", f"{name}={folder}/{name}.npy"]
        if status := subprocess.run(command, check=False).returncode:
            sys.exit(status)  # vmrun has said why.
        states = np.load(f"{folder}/last_hidden_state.npy")
    sums: NDArray[np.float32] = states.sum(1, where=inputs["attention_mask"][..., None] == 1)
    sums /= np.linalg.norm(sums, axis=1, keepdims=True)
    return sums


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    parser.add_argument("--vmrun", type=Path, default=Path(__file__).parents[1] / "build" / "vmrun")
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give at least two sentences")
    if not options.vmrun.is_file():
        parser.error(f"{options.vmrun} does not exist: run tools/quickstart, or pass --vmrun")

    query, *others = options.sentences
    vectors = embed(options.sentences, options.vmrun.resolve(), options.device)
    print(query)
    for similarity, sentence in sorted(zip(vectors[1:] @ vectors[0], others, strict=True))[::-1]:
        print(f"{similarity:6.2f}  {sentence}")


if __name__ == "__main__":
    main()
