"""The structure of a model: control flow, functions, order, inputs, and what is refused."""

import numpy as np
import onnx
import pytest
from library import ShapeVmError
from models import NEWEST, assert_same, f32, i64, noise, parse, run_onnxruntime, single, wrap
from onnx import helper, numpy_helper

X = f32([1, -2, 3])

BRANCH_ON_DATA = """
g (float[3] x) => (float[?] y) {
  total = ReduceSum <keepdims = 0> (x)
  zero = Constant <value_float = 0.0> ()
  positive = Greater(total, zero)
  y = If (positive) <
    then_branch = a () => (float[?] z) { z = Concat <axis = 0> (x, x) },
    else_branch = b () => (float[?] x) {}
  >
}"""


@pytest.mark.parametrize(("x", "expected"), [(X, np.tile(X, 2)), (-X, -X)])
def test_if_branches_on_data_to_results_of_different_shapes(run, x, expected):
    assert_same(run(parse(BRANCH_ON_DATA), x), [expected])


def fibonacci(trip_count, condition):
    """Steps (a, b) to (b, a + b), stacks each a, and would stop once b passes 20."""
    return parse(f"""
    g (int64 n, bool go, float[1] a0, float[1] b0) => (float[1] a1, float[?, 1] history) {{
      a1, b1, history = Loop ({trip_count}, {condition}, a0, b0) <
        body = step (int64 i, bool c, float[1] a, float[1] b)
            => (bool more, float[1] b, float[1] sum, float[1] a) <float limit = {{20}}> {{
          sum = Add(a, b)
          more = LessOrEqual(sum, limit)
        }}
      >
    }}""")


@pytest.mark.parametrize(
    ("trip_count", "condition", "n", "go", "steps"),
    [
        ("n", "go", 3, True, 3),
        ("n", "go", 100, True, 5),
        ("n", "go", 0, True, 0),
        ("n", "go", -1, True, 0),
        ("n", "go", 5, False, 0),
        ('""', "go", 0, True, 5),
        ("n", '""', 8, False, 8),  # Without a condition, the body's own is ignored.
    ],
)
def test_loop_stops_at_its_count_or_its_condition(run, trip_count, condition, n, go, steps):
    numbers = f32([1, 1, 2, 3, 5, 8, 13, 21, 34, 55])[1:, None]
    results = run(fibonacci(trip_count, condition), i64(n), np.array(go), f32([1]), f32([2]))
    assert_same(results, [numbers[steps], numbers[:steps]])


def test_nested_loops_capture_outer_values_and_grow_their_state(run):
    model = parse("""
    g (int64 n, float[3] x) => (float[?] y) {
      y = Loop (n, "", x) <
        body = outer (int64 i, bool c, float[?] row) => (bool c, float[?] longer) {
          sum = Loop (i, "", x) <
            body = inner (int64 j, bool d, float[3] s) => (bool d, float[3] t) { t = Add(s, x) }
          >
          longer = Concat <axis = 0> (row, sum)
        }
      >
    }""")
    assert_same(run(model, i64(3), X), [np.concatenate([X, X, 2 * X, 3 * X])])


@pytest.mark.parametrize("given", [(), (1,)])
@pytest.mark.parametrize("declared", [(), (1,)])
def test_a_loops_counter_and_condition_have_the_rank_that_its_body_declares(run, declared, given):
    inner, outer = ("[1]" if shape else "" for shape in (declared, given))
    model = parse(f"""
    g (int64{outer} n, bool{outer} go) => (counters, conditions) {{
      counters, conditions = Loop (n, go) <
        body = step (int64{inner} i, bool{inner} c) => (bool{inner} more, j, d) {{
          more = Identity(c) j = Identity(i) d = Identity(c)
        }}
      >
    }}""")
    inputs = np.full(given, 3), np.full(given, True)
    expected = [i64([0, 1, 2]).reshape(3, *declared), np.full((3, *declared), True)]
    assert_same(run(model, *inputs), expected)
    if declared == given:  # ONNX Runtime refuses the others.
        assert_same(run_onnxruntime(model, *inputs), expected)


def test_if_takes_a_condition_of_one_element_at_any_rank(run_cpu):
    model = parse("""
    g (bool[1] c, float[3] x) => (float[3] y) {
      y = If (c) <
        then_branch = a () => (z) { z = Neg(x) }, else_branch = b () => (z) { z = Abs(x) }
      >
    }""")
    assert_same([run_cpu(model, [c], X)[0] for c in (True, False)], [-X, abs(X)])


LOCAL = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def test_functions_pass_on_attributes_and_fall_back_on_defaults(run):
    model = parse(f"""
    g (float[3] x) => (float[3] a, float[3] b, float[3] c) {{
      a = local.Outer <gain = 0.5> (x)
      b = local.Outer (x)
      c = local.Bare (x)
    }}
    {LOCAL} Outer <gain> (x) => (y) {{ y = local.Inner <slope: float = @gain> (x) }}
    {LOCAL} Inner <slope: float = 3.0> (x) => (y) {{ y = LeakyRelu <alpha: float = @slope> (x) }}
    {LOCAL} Bare <slope> (x) => (y) {{ y = LeakyRelu <alpha: float = @slope> (x) }}
    """)
    assert_same(run(model, X), [f32([1, -1, 3]), f32([1, -6, 3]), f32([1, -0.02, 3])])


def test_attribute_references_reach_into_subgraphs(run_cpu):
    model = parse(f"""
    g (bool c) => (int64 y) {{ y = local.Pick <first = 7, second = 9> (c) }}
    {LOCAL} Pick <first, second> (c) => (y) {{
      y = If (c) <
        then_branch = a () => (int64 z) {{ z = Constant <value_int: int = @first> () }},
        else_branch = b () => (int64 z) {{ z = Constant <value_int: int = @second> () }}
      >
    }}""")
    assert [run_cpu(model, np.array(c))[0] for c in (True, False)] == [7, 9]


def test_a_call_may_omit_inputs_and_outputs(run_cpu):
    model = parse(f"""
    g (float[3] x, float one) => (float[3] a, float[3] b, float[3] c) {{
      a = local.Limit(x, one)
      b, c = local.Limit(x, "", one)
    }}
    {LOCAL} Limit (x, low, high) => (y, x) {{ y = Clip(x, low, high) }}""")
    assert_same(run_cpu(model, X, f32(1)), [f32([1, 1, 3]), f32([1, -2, 1]), X])


def test_overloads_are_different_functions(run_cpu):
    model = parse(f"""
    g (float[3] x) => (float[3] a, float[3] b) {{ a = local.F(x) b = local.F(x) }}
    {LOCAL} F (x) => (y) {{ y = Neg(x) }}
    {LOCAL} F (x) => (y) {{ y = Abs(x) }}""")
    model.functions[1].overload = model.graph.node[1].overload = "other"
    assert_same(run_cpu(model, X), [-X, abs(X)])


def test_a_function_follows_its_own_opset(run_cpu):
    model = parse("""
    g (float[2, 2] x) => (float[2, 2] y) { y = local.Old(x) }
    <domain: "local", opset_import: ["": 11]> Old (x) => (y) { y = Softmax <axis = 0> (x) }""")
    assert_same(run_cpu(model, np.ones((2, 2), np.float32)), [np.full((2, 2), 0.25, np.float32)])


def test_functions_are_lowered_once_however_often_they_are_called(tool, tmp_path):
    """In line, this model would be 2^60 nodes."""
    doubling = "".join(
        f"{LOCAL} F{i} (x) => (z) {{ y = local.F{i + 1}(x) z = local.F{i + 1}(y) }}"
        for i in range(60)
    )
    last = f"{LOCAL} F60 (x) => (y) {{ y = Neg(x) }}"
    model = parse("g (float x) => (float y) { y = local.F0(x) }" + doubling + last)
    onnx.save(model, tmp_path / "model.onnx")
    assert tool("vmc")(tmp_path / "model.onnx", "--disassemble").stdout.count(" neg") == 1


def test_a_long_chain_may_come_in_reverse_order(run_cpu):
    count = 100_000
    nodes = [helper.make_node("Add", [f"v{i}", "one"], [f"v{i + 1}"]) for i in range(count)]
    model = wrap(nodes[::-1], {"v0": X}, [f"v{count}"], stored={"one": f32(1)})
    assert_same(run_cpu(model, X), [X + count])


def test_a_node_waits_for_what_its_subgraphs_capture_but_not_for_what_they_shadow(run_cpu):
    model = parse("""
    g (bool c, float[3] x) => (float[3] last) {
      y = If (c) <
        then_branch = a () => (float[3] z) { last = Abs(late) z = Add(last, last) },
        else_branch = b () => (float[3] z) { z = Identity(x) }
      >
      last = Neg(y)
      late = Mul(x, x)
    }""")
    assert_same(run_cpu(model, np.array(True), X), [-2 * X * X])


def test_an_input_with_an_initializer_is_optional_and_comes_last(run):
    node = helper.make_node("Sub", ["x", "w"], ["y"])
    model = wrap([node], {"w": X, "x": X}, ["y"], stored={"w": f32([1, 1, 1])})
    assert_same(run(model, X), [X - 1])
    assert_same(run(model, X, 3 * X), [-2 * X])


def test_inputs_and_initializers_can_be_outputs(run):
    assert_same(run(wrap([], {"x": X}, ["x", "w"], stored={"w": i64([4])}), X), [X, i64([4])])


@pytest.mark.parametrize("n", ["None", "length"])
def test_dimensions_of_one_name_need_not_be_equal(run, n):
    model = parse(f"g (float[{n}] a, float[{n}] b) => (y) {{ y = Concat <axis=0> (a, b) }}")
    assert_same(run(model, X[:1], X[1:]), [X])


def test_dimensions_of_one_name_may_differ_in_bytecode_and_assembly_too(tool, vmrun_cpu, tmp_path):
    onnx_file, bytecode, assembly = (tmp_path / name for name in ("m.onnx", "m.bc", "m.svm"))
    onnx.save(parse("g (float[n] a, float[n] b) => (y) { y = Concat <axis=0> (a, b) }"), onnx_file)
    tool("vmc")(onnx_file, "-o", bytecode)
    assembly.write_text(tool("vmc")(bytecode, "--disassemble").stdout)
    assert "a: loose f32[n]" in assembly.read_text()
    for path in bytecode, assembly:
        assert_same([vmrun_cpu.run(path, {"a": X[:1], "b": X[1:]}).outputs["y"]], [X])


def test_an_unused_initializer_may_have_any_type(run_cpu):
    model, x = single("Neg", X)
    model.graph.initializer.append(numpy_helper.from_array(np.array(["a"], object), "labels"))
    assert_same(run_cpu(model, x), [-X])


def test_every_missing_operator_is_listed_at_once(run_cpu):
    model = parse(f"""
    g (bool c, string x) => (float y) {{
      a = Zeta(x)
      b = Zeta(a)
      d = local.F(b)
      y = If (c) <
        then_branch = p () => (float z) {{ z = vendor.Relu(d) }},
        else_branch = q () => (float z) {{ z = Relu(d) }}
      >
    }}
    {LOCAL} F (x) => (y) {{ y = Alpha(x) }}
    {LOCAL} NeverCalled (x) => (y) {{ y = Omega(x) }}""")
    with pytest.raises(ShapeVmError, match=r"lacks: Alpha, Zeta, vendor\.Relu$"):
        run_cpu(model)


def test_a_shape_error_names_the_node(run):
    nodes = [
        helper.make_node("Relu", ["a"], ["r"], "activation"),
        helper.make_node("MatMul", ["r", "b"], ["y"], "layer/fc1"),
    ]
    inputs = {"a": noise(2, 3), "b": noise(4, 5)}
    with pytest.raises(ShapeVmError, match=r'node "layer/fc1" \(MatMul\).*\[2,3\].*\[4,5\]'):
        run(wrap(nodes, inputs, ["y"]), *inputs.values())


def nested_graphs(depth):
    data = b""
    for _ in range(depth):
        data = field(1, field(5, field(6, data)))  # graph.node.attribute.g
    return wrap([], {}, []).SerializeToString() + field(7, data)


def field(number, payload):
    """A length-delimited protobuf field, for messages deeper than protobuf itself will build."""
    length, digits = len(payload), []
    while length >= 0x80:
        length, digits = length >> 7, [*digits, length & 0x7F | 0x80]
    return bytes([number << 3 | 2, *digits, length]) + payload


def body(nodes, rest=""):
    return parse(f"g (float x, bool c) => (float y) {{ {nodes} }} {rest}")


REFUSED = {
    'gives the value "w"': body("y = Add(x, w)"),
    'gives the value "y"': body("z = Neg(x)"),
    '"y" is defined twice': body("y = Neg(x) y = Abs(x)"),
    "depends on its own output": body("z = Neg(y) y = Abs(z)"),
    'function "[FG]" calls itself': body(
        "y = local.F(x)",
        f"{LOCAL} F (x) => (y) {{ y = local.G(x) }} {LOCAL} G (x) => (y) {{ y = local.F(x) }}",
    ),
    "it has 2 inputs, but the function takes 1": body(
        "y = local.F(x, x)", f"{LOCAL} F (x) => (x) {{}}"
    ),
    'function "F": the Neg node': body("y = local.F(x)", f"{LOCAL} F (a) => (y) {{ y = Neg(x) }}"),
    "its graph has 2 outputs, but needs 1": body(
        "y = If (c) <then_branch = a () => (float x) {}, "
        "else_branch = b () => (float x, bool c) {}>"
    ),
    "its graph has 1 inputs, but needs 3": body(
        'y = Loop ("", c, x) <body = a (int64 i) => (bool c, float x) {}>'
    ),
    'the attribute "body" is missing': body('y = Loop ("", c, x)'),
    'input "x": element type string': parse("g (string x) => (string x) {}"),
    'input "x" is a sequence': parse("g (seq(float) x) => (seq(float) x) {}"),
    "uses opset 6, but opsets 7 to": single("Add", X, X, opset=6)[0],
    f"uses opset {NEWEST + 50}, but": single("Add", X, X, opset=NEWEST + 50)[0],
    "nested more than 64 deep": nested_graphs(10_000),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_malformed_model_is_refused(run_cpu, message):
    with pytest.raises(ShapeVmError, match=message):
        run_cpu(REFUSED[message])
