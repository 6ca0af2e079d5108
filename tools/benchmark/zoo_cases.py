"""More architectures that people deploy, at their usual sizes. They go through `from_torch`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from model_cases import Case, Inputs, Model
from torch import nn

Builder = Callable[[], nn.Module]
Feeder = Callable[[], list[torch.Tensor]]


class TracedModel(Model):
    """One file of bytecode, for fixed sizes."""

    file_name = "model.bc"

    def export(self, module: nn.Module, path: Path) -> None:
        from built import shapevm

        shapevm.from_torch(module, tuple(self.inputs().values()), device="cpu").save(path)


class FirstResult(nn.Module):
    """Gives every model one signature, and so the same names for its inputs and its output."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> Any:
        results = self.model(*inputs)
        return results if isinstance(results, torch.Tensor) else results[0]


def trained(model: nn.Module, batch: torch.Tensor) -> nn.Module:
    """The model, whose batch norms have seen a batch, as after training."""
    norms = [x for x in model.modules() if isinstance(x, nn.BatchNorm2d | nn.BatchNorm3d)]
    for norm in norms:
        norm.momentum = 1.0
    if norms:
        model.train()(batch)
    return model


def vision(name: str, **config: Any) -> nn.Module:
    import timm

    return trained(timm.create_model(name, **config), torch.randn(8, 3, 224, 224))


def transformer(name: str, **config: Any) -> Any:
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**config))


def whisper_small() -> Any:
    sizes = {"encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    return transformer("WhisperModel", d_model=768, decoder_layers=1, **sizes).encoder


class DenseBlock(nn.Module):
    """Real-ESRGAN's: five convolutions, each of the concatenation of all that came before."""

    def __init__(self) -> None:
        super().__init__()
        self.grow = nn.ModuleList(nn.Conv2d(n, 32, 3, padding=1) for n in range(64, 192, 32))
        self.fuse = nn.Conv2d(192, 64, 3, padding=1)

    def forward(self, x: torch.Tensor) -> Any:
        features = [x]
        for layer in self.grow:
            features.append(nn.functional.leaky_relu(layer(torch.cat(features, 1)), 0.2))
        return x + 0.2 * self.fuse(torch.cat(features, 1))


def esrgan() -> nn.Module:
    model = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), *(DenseBlock() for _ in range(12)))
    for _ in range(2):
        model += nn.Sequential(
            nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)
        )
    return model.append(nn.Conv2d(64, 3, 3, padding=1))


def unet() -> nn.Module:
    from diffusers import UNet2DConditionModel

    return UNet2DConditionModel(cross_attention_dim=768)


def vae_decoder() -> nn.Module:
    from diffusers.models.autoencoders.vae import Decoder

    return Decoder(4, 3, ["UpDecoderBlock2D"] * 4, [128, 256, 512, 512])


def noise(*shape: int) -> Feeder:
    return lambda: [torch.randn(shape)]


def pictures(batch: int, size: int = 224) -> Feeder:
    return noise(batch, 3, size, size)


def padded_text(batch: int, length: int) -> Feeder:
    """Token ids and their mask. The sentences have from all to half of the length."""
    lengths = torch.linspace(length, length // 2, batch)[:, None]
    mask = (torch.arange(length) < lengths).long()
    return lambda: [torch.randint(5, 30000, (batch, length)), mask]


def latents() -> list[torch.Tensor]:
    return [torch.randn(2, 4, 64, 64), torch.tensor([500, 500]), torch.randn(2, 77, 768)]


def case(
    name: str, title: str, build: Builder, feed: Feeder, dtype: torch.dtype = torch.float16
) -> Case:
    def inputs() -> Inputs:
        tensors = (x.to(dtype) if x.is_floating_point() else x for x in feed())
        return {f"inputs_{number}": x for number, x in enumerate(tensors)}

    model = TracedModel(name, lambda: FirstResult(build()), inputs, (), "output", dtype=dtype)
    return Case(name, title, model, ())


def vision_cases() -> Iterator[Case]:
    rows: list[tuple[str, str, int, int, dict[str, Any]]] = [
        ("mobilenetv3_large_100", "MobileNetV3", 1, 224, {}),
        ("efficientnet_b0", "EfficientNet-B0", 32, 224, {}),
        ("convnext_tiny", "ConvNeXt-T", 32, 224, {"ls_init_value": 0.2}),
        ("swin_tiny_patch4_window7_224", "Swin-T", 8, 224, {}),
        ("cs3darknet_focus_m", "YOLO backbone", 1, 640, {}),
        ("vit_base_patch14_dinov2", "DINOv2-B", 1, 518, {"init_values": 0.2}),
        ("samvit_base_patch16", "SAM-B encoder", 1, 1024, {}),
    ]
    for name, title, batch, size, config in rows:
        build = partial(vision, name, **config)
        yield case(name, f"{title}, batch {batch}", build, pictures(batch, size))

    # PyTorch's default is tf32 in convolutions. In each row, it runs as ShapeVM does.
    resnet = partial(vision, "resnet50", zero_init_last=False)
    for batch in (1, 32):
        title = f"ResNet-50 f32, batch {batch}"
        exact = case(f"resnet50-f32-{batch}", title, resnet, pictures(batch), torch.float32)
        yield exact
        yield replace(
            exact,
            name=f"resnet50-tf32-{batch}",
            title=title.replace("f32", "tf32"),
            allows_tf32=True,
        )
    yield case("esrgan", "Real-ESRGAN, 12 blocks", esrgan, pictures(1, 256))
    yield case("sd-unet", "SD 1.5 UNet, batch 2", unet, latents)
    yield case("sd-vae", "SD VAE decoder", vae_decoder, noise(1, 4, 64, 64))


def sequence_cases() -> Iterator[Case]:
    yield case("whisper", "Whisper-small encoder", whisper_small, noise(1, 80, 3000))
    # With the default weights, its result would hardly depend on its input.
    hifigan = partial(transformer, "SpeechT5HifiGan", initializer_range=0.03)
    yield case("hifigan", "HiFi-GAN, 500 frames", hifigan, noise(1, 500, 80))
    lstm = partial(nn.LSTM, 256, 512, 2, batch_first=True)
    yield case("lstm", "LSTM 2x512, 16x100", lstm, noise(16, 100, 256))

    bert = partial(transformer, "BertModel")
    minilm = partial(bert, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    t5 = partial(transformer, "T5EncoderModel", d_model=768, d_ff=3072, num_layers=12, num_heads=12)
    modernbert = partial(transformer, "ModernBertModel")
    for name, title, build, batch, length, dtype in [
        ("modernbert", "ModernBERT bf16", modernbert, 8, 1024, torch.bfloat16),
        ("t5", "T5-base encoder bf16", t5, 8, 512, torch.bfloat16),
        ("bert-padded", "BERT-base padded", bert, 32, 256, torch.float16),
        ("bert-f32", "BERT-base f32", bert, 1, 128, torch.float32),
        ("minilm-f32", "MiniLM-L6 f32", minilm, 64, 256, torch.float32),
    ]:
        yield case(name, f"{title}, {batch}x{length}", build, padded_text(batch, length), dtype)


def deeplab() -> nn.Module:
    from torchvision.models import segmentation

    model = segmentation.deeplabv3_resnet50(weights_backbone=None)
    model.register_forward_hook(lambda _, __, results: results["out"])
    return trained(model, torch.randn(4, 3, 128, 128))


def video_resnet() -> nn.Module:
    from torchvision.models import video

    return trained(video.r2plus1d_18(), torch.randn(2, 3, 4, 56, 56))


def dit() -> nn.Module:
    from diffusers import DiTTransformer2DModel

    return DiTTransformer2DModel(num_attention_heads=12, attention_head_dim=64, num_layers=12)


def class_latents() -> list[torch.Tensor]:
    return [torch.randn(8, 4, 32, 32), torch.full((8,), 500), torch.arange(8)]


def further_cases() -> Iterator[Case]:
    yield case("densenet", "DenseNet-121, batch 16", partial(vision, "densenet121"), pictures(16))
    yield case("deeplab", "DeepLabV3, 520x520", deeplab, pictures(1, 520))
    yield case("r2plus1d", "R(2+1)D-18, 16 frames", video_resnet, noise(1, 3, 16, 112, 112))
    segformer = partial(transformer, "SegformerForSemanticSegmentation", num_labels=150)
    yield case("segformer", "SegFormer-B0, 512x512", segformer, pictures(1, 512))
    yield case("dit", "DiT-B/2, batch 8", dit, class_latents)
    wav2vec2 = partial(transformer, "Wav2Vec2Model")
    yield case("wav2vec2", "wav2vec 2.0 base, 10 s", wav2vec2, noise(1, 160000))
    deberta = partial(
        transformer,
        "DebertaV2Model",
        hidden_size=768,
        num_hidden_layers=12,
        num_attention_heads=12,
        intermediate_size=3072,
        vocab_size=30000,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    yield case("deberta", "DeBERTa-v3-base, 8x256", deberta, padded_text(8, 256))
    gru = partial(nn.GRU, 128, 256, 2, batch_first=True, bidirectional=True)
    yield case("gru", "BiGRU 2x256, 32x200", gru, noise(32, 200, 128))


ZOO = [*vision_cases(), *sequence_cases(), *further_cases()]
