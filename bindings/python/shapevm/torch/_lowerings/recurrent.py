"""PyTorch's recurrent layers, each of which stays one op however long its input is."""

import operator
from collections.abc import Sequence
from functools import partial

from shapevm.torch._assembly import Size, Value
from shapevm.torch._lowerings.pointwise import refuse_dropout
from shapevm.torch._lowerings.table import Call, lowers

# For each of ShapeVM's gates, its position among PyTorch's.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn": (0,)}


def _stack(op: str, directions: Sequence[Sequence[Value]], width: Size) -> Value:
    """A row for each direction, of its parameters end to end with their gates reordered."""
    rows = []
    for parameters in directions:
        first, *rest = (
            x.slice(0, at * width, (at + 1) * width) for x in parameters for at in _GATES[op]
        )
        rows.append(first.op("concat", *rest).op("unsqueeze", [0]))
    return rows[0].op("concat", *rows[1:])


def _layers(
    op: str,
    call: Call,
    x: Value,
    initial: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
    **options: str | bool,
) -> list[Value]:
    refuse_dropout(dropout if training and layers > 1 else 0)
    states = [initial] if isinstance(initial, Value) else initial
    ways, each, width = 1 + bidirectional, 4 if has_biases else 2, states[0].shape[-1]
    if len(parameters) != layers * ways * each:
        raise call.refuse("with a projection")
    time, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    y, finals = x.op("transpose", [1, 0, 2]) if batch_first else x, []
    for first in range(0, layers * ways, ways):
        own = [parameters[way * each : (way + 1) * each] for way in range(first, first + ways)]
        y, *final = call.function.op_results(
            op,
            y,
            _stack(op, [way[:1] for way in own], width),
            _stack(op, [way[1:2] for way in own], width),
            _stack(op, [way[2:] for way in own], width) if has_biases else None,
            None,
            *(state.slice(0, first, first + ways) for state in states),
            dtypes=[x.dtype] * (1 + len(states)),
            direction="bidirectional" if bidirectional else "forward",
            **options,
        )
        y = y.op("transpose", [0, 2, 1, 3]).reshape([time, batch, ways * width])
        finals.append(final)
    joined = [first.op("concat", *rest) for first, *rest in zip(*finals, strict=True)]
    last = [
        x.reshape(list(traced.shape)) for x, traced in zip(joined, call.results[1:], strict=True)
    ]
    return [y.op("transpose", [1, 0, 2]) if batch_first else y, *last]


lowers("lstm.input")(partial(_layers, "lstm"))
lowers("gru.input")(partial(_layers, "gru", reset_after=True))
lowers("rnn_tanh.input")(partial(_layers, "rnn"))
lowers("rnn_relu.input")(partial(_layers, "rnn", activations="relu"))


def _gates(sums: Value, bias: Value | None, count: int) -> list[Value]:
    wide, width = sums.widen(), sums.shape[1] // count
    biased = wide if bias is None else wide + bias
    return [biased.slice(1, gate * width, (gate + 1) * width) for gate in range(count)]


# On a GPU, a cell is two matrix products and one of these.
@lowers("_thnn_fused_lstm_cell")
def _lstm_cell(
    call: Call,
    x: Value,
    h: Value,
    cell: Value,
    x_bias: Value | None = None,
    h_bias: Value | None = None,
) -> list[Value | None]:
    admit, keep, candidate, emit = map(operator.add, _gates(x, x_bias, 4), _gates(h, h_bias, 4))
    memory = keep.op("sigmoid") * cell + admit.op("sigmoid") * candidate.op("tanh")
    return [emit.op("sigmoid") * memory.op("tanh"), memory, None]


@lowers("_thnn_fused_gru_cell")
def _gru_cell(
    call: Call,
    x: Value,
    h: Value,
    state: Value,
    x_bias: Value | None = None,
    h_bias: Value | None = None,
) -> list[Value | None]:
    given, recurrent = _gates(x, x_bias, 3), _gates(h, h_bias, 3)
    reset, update = ((given[gate] + recurrent[gate]).op("sigmoid") for gate in (0, 1))
    candidate = (given[2] + reset * recurrent[2]).op("tanh")
    return [candidate + update * (state.widen() - candidate), None]
