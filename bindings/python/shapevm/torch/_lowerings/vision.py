"""Resampling of images, and torchvision's operators for detection."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from shapevm.torch._assembly import Size, Value
from shapevm.torch._lowerings.table import Call, lowers


def _antialias(
    mode: str,
    call: Call,
    x: Value,
    sizes: Sequence[Size],
    align_corners: bool,
    *scales: float | None,
) -> Value:
    """A dense row of weights for each result would spread NaN, so each takes only its own taps."""
    if not x.dtype.is_floating_point:
        raise call.refuse("for integers")
    y = x.widen()
    for axis in (3, 2):
        length, count = x.shape[axis], sizes[axis - 2]
        factor = scales[axis - 2] if len(scales) > axis - 2 else None
        if align_corners:
            ratio = y.like(count > 1) * (y.like(length - 1) / torch.sym_max(count - 1, 1))
        else:
            ratio = y.like(1 / factor) if factor else y.like(length) / count
        stretch = ratio.maximum(1)
        support = stretch * (1 if mode == "linear" else 2)
        centers = (call.function.iota(count).to(y.dtype).op("unsqueeze", [1]) + 0.5) * ratio
        first = (centers - support + 0.5).to(torch.int64).maximum(0)
        end = (centers + support + 0.5).to(torch.int64).minimum(length)
        taps = first + call.function.iota(support.op("ceil").to(torch.int64) * 2 + 1)
        distances = abs((taps.to(y.dtype) - centers + 0.5) / stretch)
        weights = (taps < end).where(_filter(mode, distances), 0)
        total = weights.op("reduce_sum", [1], keep_dims=True)
        weights = total.equal(0).where(weights, weights / total)
        terms = y.op("gather", taps.minimum(end - 1).minimum(length - 1), axis=axis)
        y = (terms * (weights if axis == 3 else weights.op("unsqueeze", [2]))).op(
            "reduce_sum", [axis + 1]
        )
    return y


def _filter(mode: str, distance: Value) -> Value:
    """A triangle, or Keys' cubic with a = -0.5, as in Pillow."""
    if mode == "linear":
        return (1 - distance).maximum(0)
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.5
    return (distance < 1).where(near, (distance < 2).where(far, 0))


lowers("_upsample_bilinear2d_aa.default")(partial(_antialias, "linear"))
lowers("_upsample_bicubic2d_aa.default")(partial(_antialias, "cubic"))


@lowers("grid_sampler_2d", "grid_sampler_3d", "cudnn_grid_sampler")
def _grid_sample(
    call: Call, x: Value, grid: Value, mode: int = 0, padding: int = 0, align_corners: bool = True
) -> Value:
    method, outside = ("linear", "nearest", "cubic")[mode], ("zeros", "edge", "reflect")[padding]
    if (method, outside) == ("nearest", "reflect"):  # The op rounds first, and PyTorch last.
        x, grid, outside = x.widen(), grid.widen(), "edge"
        grid = (abs(grid) <= 1).where(grid, 1 - abs((grid + 1).op("mod", grid.like(4)) - 2))
    y = x.op("grid_sample", grid, mode=method, padding=outside, align_corners=align_corners)
    return y.to(call.dtype)


@lowers("cudnn_affine_grid_generator")
def _affine_grid(call: Call, theta: Value, *shape: Size) -> Value:
    return theta.op("affine_grid", shape, align_corners=True)


@lowers("torchvision::nms")
def _nms(call: Call, boxes: Value, scores: Value, max_overlap: float) -> Value:
    count = boxes.shape[0]
    chosen = (
        boxes.widen()
        .reshape([1, count, 4])
        .op(
            "non_max_suppression",
            scores.to(boxes.widen().dtype).reshape([1, 1, count]),
            count,
            boxes.widen().like(max_overlap),
            dtype=torch.int64,
        )
    )
    return chosen.select(1, 2)


@lowers("torchvision::roi_align")
def _roi_align(
    call: Call,
    x: Value,
    regions: Value,
    scale: float,
    height: Size,
    width: Size,
    samples: int,
    aligned: bool,
) -> Value:
    return x.op(
        "roi_align",
        regions.slice(1, 1),
        regions.select(1, 0).to(torch.int64),
        height=height,
        width=width,
        scale=scale,
        samples=max(samples, 0),
        half_pixel=aligned,
    )


@lowers("torchvision::roi_pool")
def _roi_pool(
    call: Call, x: Value, regions: Value, scale: float, height: Size, width: Size
) -> list[Value | None]:
    scaled = regions.widen() * scale
    corners = (abs(scaled) + 0.5).op("floor") * scaled.op("sign")

    def bins(first: int, count: Size, length: Size) -> Value:
        """Which pixels each bin has, as [regions, 1, 1, bins, pixels]."""
        start, end = (corners.select(1, at).reshape([-1, 1, 1, 1, 1]) for at in (first, first + 2))
        size, steps = (
            (end - start + 1).maximum(1) / count,
            call.function.iota(count).reshape([count, 1]),
        )
        pixels = call.function.iota(length).to(size.dtype) - start
        low, high = (size * steps).op("floor"), (size * (steps + 1)).op("ceil")
        inside: Value = (pixels >= low) & (pixels < high)
        return inside

    y = x.op("gather", regions.select(1, 0).to(torch.int64))
    for inside in (bins(1, width, x.shape[3]), bins(2, height, x.shape[2])):
        largest = inside.where(y.op("unsqueeze", [3]), -math.inf).op("reduce_max", [4])
        y = largest.op("transpose", [0, 1, 3, 2])
    return [y.equal(-math.inf).where(0, y), None]


@lowers("torchvision::deform_conv2d")
def _deform_conv(
    call: Call, x: Value, weight: Value, offsets: Value, mask: Value, bias: Value, *numbers: Size
) -> Value:
    groups, offset_groups, has_mask = numbers[6:]
    return x.op(
        "deform_conv",
        weight,
        offsets,
        bias,
        mask if has_mask else None,
        strides=numbers[0:2],
        pads=numbers[2:4] * 2,
        dilations=numbers[4:6],
        groups=groups,
        offset_groups=offset_groups,
    )
