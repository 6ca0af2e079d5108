"""Exports models from PyTorch to ONNX, and checks each export against PyTorch.

By default it rewrites the small, weightless graphs in exports/. With --published it downloads the
published models and exports those.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import graphs
import numpy as np
import onnx
import onnxruntime
import torch
import transformers as hf

# Any sizes above 1 that differ from one another: the exporter would take others for constants.
EXAMPLE = {"batch": 2, "length": 7, "past": 5, "total": 12, "height": 96, "width": 128}
LAYERS = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
HEADS = {"d_model": 16, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
ENCODER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
RESNET = {"embedding_size": 8, "hidden_sizes": [32, 32], "depths": [1, 2]}
TOKENS = ["batch", "length"]
IMAGE = {"pixel_values": ["batch", 3, "height", "width"]}


def call_by_name(*outputs):
    def call(model, inputs):
        result = model(**inputs)
        return {name: result[name] for name in outputs}

    return call


def call_with_cache(model, inputs):
    cache = hf.DynamicCache()
    for i in range(model.config.n_layer):
        cache.update(inputs[f"past_key_{i}"], inputs[f"past_value_{i}"], i)
    result = model(
        inputs["input_ids"], attention_mask=inputs["attention_mask"], past_key_values=cache
    )
    outputs = {"logits": result.logits}
    for i, layer in enumerate(cache.layers):
        outputs |= {f"present_key_{i}": layer.keys, f"present_value_{i}": layer.values}
    return outputs


def gpt2_inputs(config):
    past = ["batch", config.n_head, "past", config.n_embd // config.n_head]
    cache = {f"past_{kind}_{i}": past for i in range(config.n_layer) for kind in ("key", "value")}
    return {"input_ids": TOKENS, "attention_mask": ["batch", "total"], **cache}


@dataclass
class Architecture:
    model_class: type
    repository: str
    small_config: Callable
    input_shapes: Callable  # Of a configuration.
    call: Callable


ARCHITECTURES = {
    "bert": Architecture(
        hf.BertModel,
        "google-bert/bert-base-uncased",
        lambda: hf.BertConfig(vocab_size=50, max_position_embeddings=32, **ENCODER),
        lambda _: dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], TOKENS),
        call_by_name("last_hidden_state", "pooler_output"),
    ),
    "resnet": Architecture(
        hf.ResNetForImageClassification,
        "microsoft/resnet-50",
        lambda: hf.ResNetConfig(num_labels=10, **RESNET),
        lambda _: IMAGE,
        call_by_name("logits"),
    ),
    "vit": Architecture(
        hf.ViTForImageClassification,
        "google/vit-base-patch16-224",
        lambda: hf.ViTConfig(image_size=16, patch_size=4, num_labels=10, **ENCODER),
        lambda config: {"pixel_values": ["batch", 3, config.image_size, config.image_size]},
        call_by_name("logits"),
    ),
    "detr": Architecture(
        hf.DetrForObjectDetection,
        "facebook/detr-resnet-50",
        lambda: hf.DetrConfig(
            backbone_config=hf.ResNetConfig(out_features=["stage2"], **RESNET),
            num_queries=5,
            num_labels=10,
            **LAYERS,
            **HEADS,
        ),
        lambda _: IMAGE,
        call_by_name("logits", "pred_boxes"),
    ),
    "whisper": Architecture(
        hf.WhisperForConditionalGeneration,
        "openai/whisper-tiny",
        lambda: hf.WhisperConfig(
            vocab_size=50,
            num_mel_bins=8,
            max_source_positions=12,
            max_target_positions=32,
            pad_token_id=0,
            bos_token_id=1,
            eos_token_id=2,
            decoder_start_token_id=1,
            **LAYERS,
            **HEADS,
        ),
        lambda config: {
            "input_features": ["batch", config.num_mel_bins, 2 * config.max_source_positions],
            "decoder_input_ids": TOKENS,
        },
        call_by_name("logits"),
    ),
    "gpt2": Architecture(
        hf.GPT2LMHeadModel,
        "distilbert/distilgpt2",
        lambda: hf.GPT2Config(vocab_size=50, n_positions=32, n_embd=16, n_layer=2, n_head=2),
        gpt2_inputs,
        call_with_cache,
    ),
}


class Flattened(torch.nn.Module):
    """A model as a function from tensors to tensors."""

    def __init__(self, model, call, names):
        super().__init__()
        self.model, self.call, self.names = model, call, names

    def forward(self, *inputs):
        return tuple(self.call(self.model, dict(zip(self.names, inputs, strict=True))).values())


def export(architecture, model, path, dynamo):
    shapes = architecture.input_shapes(model.config)
    arrays = graphs.make_inputs(shapes, EXAMPLE)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    with torch.no_grad():
        expected = architecture.call(model.eval(), inputs)

    open_axes = {
        name: {axis: size for axis, size in enumerate(shape) if isinstance(size, str)}
        for name, shape in shapes.items()
    }
    dynamic = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in open_axes.values())
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / "model.onnx"
        torch.onnx.export(
            Flattened(model, architecture.call, list(shapes)).eval(),
            tuple(inputs.values()),
            draft,
            input_names=list(shapes),
            output_names=list(expected),
            dynamo=dynamo,
            verbose=False,
            **({"dynamic_shapes": (dynamic,)} if dynamo else {"dynamic_axes": open_axes}),
        )
        exported = onnx.load(draft)
    for value in exported.graph.input:
        for axis, name in open_axes[value.name].items():
            value.type.tensor_type.shape.dim[axis].dim_param = name

    session = onnxruntime.InferenceSession(exported.SerializeToString())
    for got, want in zip(session.run(None, arrays), expected.values(), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-3 * float(want.abs().max()))
    onnx.save(exported, path)


def export_small(names):
    for name in names:
        architecture = ARCHITECTURES[name]
        torch.manual_seed(0)
        model = architecture.model_class(architecture.small_config())
        # The exporters would merge equal weights, and drop biases of zero.
        for tensor in model.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.1 * torch.rand_like(tensor)
        for exporter in ("dynamo", "torchscript"):
            path = Path(__file__).parent / "exports" / f"{name}_{exporter}.onnx"
            export(architecture, model, path, dynamo=exporter == "dynamo")
            onnx.save(graphs.strip(onnx.load(path)), path)


def export_published(names, folder):
    for name in names:
        architecture = ARCHITECTURES[name]
        model = architecture.model_class.from_pretrained(architecture.repository)
        export(architecture, model, folder / f"{name}.onnx", dynamo=True)


def main():
    parser = argparse.ArgumentParser(description="Exports models from PyTorch to ONNX.")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(ARCHITECTURES)}")
    parser.add_argument("--published", type=Path, metavar="DIR", help="export these, into DIR")
    options = parser.parse_args()
    if options.published:
        export_published(options.names or ARCHITECTURES, options.published)
    else:
        export_small(options.names or ARCHITECTURES)


if __name__ == "__main__":
    main()
