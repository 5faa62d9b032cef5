"""A loop may start from the exporter's stand-in for an unassigned variable, and from no other."""

import numpy as np
import pytest

import convtool
from convtool.graph.execute import Executable
from tests.converters.paddle.programs import op, program
from tests.helpers import weights


def counted_loop(folder, start, step):
    """y = start, then `step` three times."""
    numbers = {"y": start, "i": 0.0, "trips": 3.0}
    going = op("less_than", "X=i Y=trips", "going")
    ops = [
        op("fill_constant", "", name, shape=[1], value=n, dtype=5) for name, n in numbers.items()
    ]
    ops += [going, op("while", "Condition=going", "y i going", sub_block=1)]
    body = [step, op("increment", "X=i", "i", step=1.0), going]
    (folder / "m.pdmodel").write_bytes(program(ops, {"x": (2, 3)}, {}, [body]))
    return Executable(convtool.load(folder).graph)


@pytest.mark.parametrize(
    ("start", "step", "factor"),
    [(0.0, op("elementwise_add", "X=y Y=x"), 3), (1.77113e27, op("scale", "X=x", scale=2.0), 2)],
)
def test_a_stand_in_takes_the_rank_of_what_replaces_it(start, step, factor, tmp_path):
    x = weights(2, 3)
    (y,) = counted_loop(tmp_path, start, step)({"x": x})
    np.testing.assert_allclose(y, factor * x, rtol=1e-6)


def test_a_start_that_matters_is_never_replaced_by_zeros(tmp_path):
    with pytest.raises(convtool.UnbuildableError) as caught:
        counted_loop(tmp_path, 1.0, op("elementwise_mul", "X=y Y=x"))
    assert "changes its rank" in str(caught.value.obstacles)
