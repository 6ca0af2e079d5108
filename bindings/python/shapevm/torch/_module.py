"""from_torch: a module or an exported program as a model that is called as the module is."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.export.graph_signature import ConstantArgument
from torch.utils import _pytree as pytree

import shapevm
from shapevm.torch._calls import run
from shapevm.torch._exported import Interface, translate

if TYPE_CHECKING:
    from typing_extensions import Unpack


class TorchModel(shapevm.Model):
    """A model that takes and returns the nested arguments and results of the module that it came
    from. `run`, `inputs`, `outputs` and the file of `save` have them flat."""

    def __init__(self, model: shapevm.Model, interface: Interface) -> None:
        super().__init__(model)
        self._interface = interface
        self._state = list(interface.state.values())

        names = [parameter.name for parameter in model.inputs]
        self._mutated = [names.index(name) for name in interface.mutated]
        self._orders = [(names.index(name), name, x) for name, x in interface.orders.items()]
        self._out = [None] * (len(model.outputs) - len(self._mutated))

        traced = interface.arguments.values()
        self._constants = {i: x for i, x in enumerate(traced) if isinstance(x, ConstantArgument)}
        # The trees themselves, with each leaf replaced by its number.
        self._in_spec, self._out_spec = interface.call_spec
        args, kwargs = pytree.tree_unflatten(range(len(traced)), self._in_spec)
        self._keywords = list(kwargs)
        self._flat_arity = len(args) if args == tuple(range(len(traced))) and not kwargs else None
        self._returns_arrays = all(isinstance(x, torch.Tensor) for x in interface.results)
        self._returns_leaf = self._out_spec.is_leaf()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_flat = len(args) == self._flat_arity and not kwargs
        inputs = args if is_flat else self._flatten(args, kwargs)
        if self._constants:
            inputs = self._drop_constants(inputs)
        for index, name, order in self._orders:
            if not torch.as_tensor(inputs[index]).permute(order).is_contiguous():
                reason = "the model takes strided views of it, so it needs the example's strides"
                raise shapevm.InvalidError(f'input "{name}": {reason}')
        if self._state:
            inputs = (*inputs, *self._state)

        results = run(self, inputs, self._out, [inputs[i] for i in self._mutated])
        if not self._returns_arrays or not inputs:
            results = self._with_numbers(results)
        return results[0] if self._returns_leaf else self._out_spec.unflatten(results)

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if kwargs.keys() == set(self._keywords):
            kwargs = {name: kwargs[name] for name in self._keywords}
        leaves, spec = pytree.tree_flatten((args, kwargs))
        if spec != self._in_spec:
            expected = self._in_spec.unflatten(self._interface.arguments)
            got = spec.unflatten(type(leaf).__name__ for leaf in leaves)
            raise TypeError(f"expected the (args, kwargs) of the example, {expected}, got {got}")
        return tuple(leaves)

    def _drop_constants(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        for index, constant in self._constants.items():
            if hasattr(leaves[index], "shape") or leaves[index] != constant.value:
                raise shapevm.InvalidError(
                    f'input "{constant.name}": the model was traced for {constant.value!r}, got '
                    f"{leaves[index]!r}; pass it as a tensor, or list it in dynamic_shapes"
                )
        return tuple(leaf for index, leaf in enumerate(leaves) if index not in self._constants)

    def _with_numbers(self, arrays: Sequence[Any]) -> list[Any]:
        """The results as the module has them: with its constants, and its sizes as numbers."""
        remaining, results = iter(arrays), []
        for traced in self._interface.results:
            if isinstance(traced, ConstantArgument):
                results.append(traced.value)
            elif not isinstance(traced, torch.Tensor):
                results.append(next(remaining).item())
            elif self.inputs:
                results.append(next(remaining))
            else:  # With no input to go by, ShapeVM returns NumPy arrays, which lack bfloat16.
                bits = torch.as_tensor(next(remaining).view(f"i{traced.dtype.itemsize}"))
                results.append(bits.view(traced.dtype).to(traced.device))
        return results


class _Function(torch.nn.Module):
    """torch.export takes only modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _distinct(examples: Any) -> Any:
    """torch.export takes one tensor that is given twice for one input, and ignores the other."""
    seen: set[int] = set()

    def separate(x: torch.Tensor) -> torch.Tensor:
        is_repeated = id(x) in seen
        seen.add(id(x))
        return x.clone() if is_repeated else x

    return pytree.tree_map_only(torch.Tensor, separate, examples)


def from_torch(
    model: torch.nn.Module | torch.export.ExportedProgram | Callable[..., Any],
    example_args: Sequence[Any] | torch.Tensor = (),
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str | torch.device = "auto",
    memory_limit: int = 0,
    **options: "Unpack[shapevm.Options]",
) -> TorchModel:
    """Translates a module, a function or an exported program, for inference.

    The examples and `dynamic_shapes` are those of torch.export.export; a program has its own. The
    weights are copied, but buffers that the model writes stay the module's. With "auto", a model
    whose tensors are on a GPU runs on that GPU. `options` are those of a Runtime.
    """
    if isinstance(model, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise ValueError("an exported program has its shapes: give dynamic_shapes to export")
        program = model
    else:
        module = model if isinstance(model, torch.nn.Module) else _Function(model)
        args = (example_args,) if isinstance(example_args, torch.Tensor) else tuple(example_args)
        examples = _distinct((args, dict(example_kwargs or {})))
        with torch.no_grad():
            program = torch.export.export(module, *examples, dynamic_shapes=dynamic_shapes)
    translated, interface, weights = translate(program)

    tensors = [*interface.arguments.values(), *interface.state.values(), *weights.values()]
    gpus = [str(x.device) for x in tensors if isinstance(x, torch.Tensor) and x.is_cuda]
    runtime = shapevm.Runtime(gpus[0] if gpus and device == "auto" else str(device), **options)
    return TorchModel(translated.load(runtime, weights, memory_limit), interface)
