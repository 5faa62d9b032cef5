"""Every converter, against the values that real Paddle computed."""

import onnx
import pytest

import convtool
from convtool.converters.paddle import OPERATORS, read_program
from convtool.graph.execute import Executable
from convtool.graph.export import export
from convtool.model_paths import locate
from tests.converters.paddle import recorded

UNRECORDABLE = {
    # The first has no CPU kernel, and test_fused_forms.py has it. No legacy export writes the
    # second, and the legacy reader merges the third into an `if`.
    "legacy": {"fused_conv2d_add_act", "full_int_array", "select_input"},
    # Paddle 3 fails to run the second.
    "pir1": {"fused_conv2d_add_act", "fake_channel_wise_quantize_abs_max"},
}


@pytest.mark.parametrize("case", recorded.cases())
def test_the_graph_as_read_computes_what_paddle_did(case, tmp_path):
    inputs, expected = recorded.values(recorded.unpack(case, tmp_path))
    graph = convtool.load(tmp_path).graph
    onnx.checker.check_model(export(graph).whole(), full_check=True)
    recorded.assert_match(Executable(graph)(inputs), expected)


@pytest.mark.parametrize("kinds", [["legacy"], ["pir1", "pir4", "translated"]], ids=str)
def test_every_operator_that_a_format_has_is_recorded_in_it(kinds, tmp_path):
    seen = set()
    for index, case in enumerate(recorded.cases(*kinds)):
        folder = recorded.unpack(case, tmp_path / str(index))
        seen |= {op.type for op in read_program(locate(folder).graph).main.walk()}
    offered = {
        name
        for kind in kinds
        for name in recorded.archive(kind).get("operators.txt", b"").decode().split()
    }
    groups = {name: {name, *aliases} for name, aliases in OPERATORS.aliases.items()}
    unrecorded = {name for name, group in groups.items() if group & offered and not group & seen}
    assert unrecorded == UNRECORDABLE[kinds[0]]
    assert sum(bool(group & seen) for group in groups.values()) >= 200
