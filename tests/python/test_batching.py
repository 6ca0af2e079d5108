"""What a replica does with requests, without Ray: reading their bodies, and joining them."""

import io

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import ADD, DOUBLE, NONZERO

import shapevm
from shapevm import _bodies
from shapevm._batching import Batcher

LOOK_UP = """
func main(ids: i64[batch, ?], table: f32[4]) -> (values: f32[batch, ?]) {
  values = gather(table, ids)
  return values
}
"""
TABLE = np.float32([0, 10, 20, 30])


@pytest.fixture
def model():
    return shapevm.assemble(LOOK_UP, "cpu")


def request(*rows, table=TABLE):
    return {"ids": np.array(rows), "table": table}


def compressed(**arrays):
    np.savez_compressed(body := io.BytesIO(), **arrays)
    return body.getvalue()


@pytest.mark.parametrize(
    ("requests", "calls"),
    [
        ([request([0, 1]), request([2, 3], [1, 1]), request([3, 0])], 1),
        ([request([0, 1]), request([2]), request([3, 0]), request([1], [0])], 2),
        ([request([1]), request([1], table=-TABLE), request([2])], 2),
    ],
    ids=["rows", "lengths", "tables"],
)
def test_requests_that_agree_share_a_call(model, requests, calls):
    for each, answer in zip(requests, Batcher(model).run(requests), strict=True):
        assert_array_equal(answer["values"], each["table"][each["ids"]], strict=True)
    assert model.stats().runs == calls


def test_a_bad_request_spoils_no_other(model):
    requests = [request([1]), request([9]), request([2]), request([0.5]), {}, request([3])]
    answers = Batcher(model).run(requests)
    assert [answers[index]["values"].item() for index in (0, 2, 5)] == [10, 20, 30]
    kinds = [shapevm.OutOfRangeError, shapevm.InvalidError, shapevm.InvalidError]
    assert [type(answers[index]) for index in (1, 3, 4)] == kinds


def test_two_requests_cannot_make_up_each_others_rows():
    one, two = np.ones((1, 3), np.float32), np.ones((2, 3), np.float32)
    answers = Batcher(shapevm.assemble(ADD, "cpu")).run(
        [{"a": one, "b": two}, {"a": two, "b": one}]
    )
    assert [type(answer) for answer in answers] == [shapevm.InvalidError] * 2


def test_results_without_the_rows_are_not_shared_out():
    requests = [{"x": np.array([0, 1])}, {"x": np.array([1, 1])}]
    answers = Batcher(shapevm.assemble(NONZERO, "cpu")).run(requests)
    assert [answer["where"].tolist() for answer in answers] == [[[1]], [[0, 1]]]


def test_a_binary_body_keeps_any_name_and_type():
    model = shapevm.assemble(DOUBLE.replace("x", "file"), "cpu")
    x = np.array([1.5, -2], ml_dtypes.bfloat16)
    values, media_type = _bodies.decode(_bodies.encode({"file": x}, _bodies.NPZ), 1000)
    assert media_type == _bodies.NPZ
    assert_array_equal(_bodies.to_arrays(values, model)["file"], x, strict=True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[1]", "by name, got list"),
        (b'{"id": 1}', 'no input "id"; the model has ids, table'),
        (b'{"ids": [[1], []]}', '"ids": .*inhomogeneous'),
        (b'{"ids": [[0.5]]}', '"ids": expected int64, got float64'),
        (b'{"ids": null}', '"ids": expected an array or numbers'),
        (compressed(ids=TABLE)[:-9], "cannot read the body"),
        (compressed(ids=np.array([None])), "allow_pickle"),
        (compressed(ids=np.zeros(1000)), "over the limit of 1000"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused(model, body, message):
    with pytest.raises(shapevm.InvalidError, match=message):
        _bodies.to_arrays(_bodies.decode(body, 1000)[0], model)
