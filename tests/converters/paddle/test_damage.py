"""A damaged file gives a model or a typed error, never a traceback."""

import json
import random

import pytest

import convtool
from convtool.graph.export import export
from tests.converters.paddle import recorded
from tests.converters.paddle.damage import damage
from tests.converters.paddle.programs import op, save


@pytest.mark.parametrize("kind", ["legacy", "pir1", "pir4", "translated"])
def test_random_damage(kind, tmp_path):
    chance, refusals = random.Random(0), 0
    for trial in range(100):
        folder = recorded.unpack(chance.choice(recorded.cases(kind)), tmp_path / str(trial))
        damage(folder, chance)
        try:
            export(convtool.load(folder).graph)
        except convtool.InputError as error:
            assert str(folder) in str(error)
            refusals += 1
        except convtool.UnbuildableError as error:
            assert error.obstacles
    assert 10 < refusals < 90


def test_deep_nesting_is_refused(tmp_path):
    region = {"blocks": [{"args": [], "ops": []}]}
    for _ in range(20):
        branch = {"#": "1.if", "I": [], "O": [], "regions": [region]}
        region = {"blocks": [{"args": [], "ops": [branch]}]}
    document = {"base_code": {"magic": "pir", "version": 3}, "program": {"regions": [region]}}
    (tmp_path / "m.json").write_text(json.dumps(document))
    with pytest.raises(convtool.InputError, match="more than 12 deep"):
        convtool.load(tmp_path)


@pytest.mark.parametrize(
    ("damaged", "cause"),
    [
        (op("while", "Condition=x", sub_block=0), "used twice"),
        (op("relu", "X=y"), "nothing provides its input 'y'"),
        (op("split", "X=x", num=2**30), "the limit is"),
        (op("transpose2", "X=x", axis=[0, 0]), "no order"),
        (op("reshape2", "X=x", shape=[5]), "cannot be reshaped"),
        (op("leaky_relu", "X=x", alpha=[0.1, 0.2]), "size 1"),
        (op("elementwise_add", "X=x"), "lacks its 'y'"),
        (op("elementwise_add", "X=x Y=row", axis=2**31 - 1), "lies beyond"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_that_cannot_run_is_refused(damaged, cause, tmp_path):
    with pytest.raises(convtool.InputError, match=f"model.pdmodel.*{cause}"):
        convtool.load(save(tmp_path, [damaged], {"x": (2, 3), "row": (3,)}))


def test_a_huge_constant_is_not_made_while_reading(tmp_path):
    huge = op("fill_constant", "", shape=[2**20, 2**20], value=1.0, dtype=5)
    (node,) = convtool.load(save(tmp_path, [huge], {})).graph.nodes
    assert node.op == "ConstantOfShape"
