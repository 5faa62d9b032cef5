import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from convtool.errors import InputError, MachineError
from convtool.plugins import compiler
from convtool.plugins.launch import ALIGNED, TYPES, UNALIGNED, divisor, plan_launch
from convtool.plugins.spec import GELU, PRELU, Spec

BIAS_GELU = Spec(GELU, addend_axes=(1, 2))


@given(st.integers(1, 2**62), st.integers(0, 2**63 - 1))
@example(1, 2**63 - 1)
@example(7, 2**63 - 1)
@example(2**32 + 1, 2**63 - 1)
def test_multiplying_divides_exactly(value, number):
    _, multiplier, shift = divisor(value)
    assert multiplier < 2**64
    for n in (number, number - number % value, max(number - number % value - 1, 0)):
        assert 2 * n * multiplier >> 64 + shift == n // value


@pytest.mark.parametrize(
    ("addresses", "kernel"),
    [
        ((16, 32, 48), ALIGNED),
        ((18, 32, 48), UNALIGNED),
        ((16, 40, 48), UNALIGNED),
        ((16, 32, 52), UNALIGNED),
    ],
)
def test_wide_accesses_need_every_pointer_aligned(addresses, kernel):
    launch = plan_launch(BIAS_GELU, "fp16", ((4, 64), (64,)))
    assert launch.call(addresses[:2], addresses[2])[0] == kernel


@pytest.mark.parametrize("shapes", [((4, 64), (63,)), ((4, 64),), ((64,), (1,))])
def test_shapes_that_the_fields_do_not_describe_are_refused(shapes):
    with pytest.raises(InputError, match="do not fit ConvtoolGelu"):
        plan_launch(BIAS_GELU, "fp16", shapes)


@pytest.mark.parametrize(
    ("name", "fields", "complaint"),
    [
        (GELU, {"approximate": [2]}, "0 or 1"),
        (GELU, {"addend_axes": [2, 1]}, "two rising axes"),
        (PRELU, {"slope_axes": [1]}, "two rising axes"),
        (PRELU, {}, "needs the field slope_axes"),
    ],
)
def test_bad_fields_are_refused(name, fields, complaint):
    with pytest.raises(InputError, match=complaint):
        Spec.from_fields(name, fields)


@pytest.fixture
def variant(tmp_path, monkeypatch):
    try:
        compiler.require_nvrtc()
    except MachineError as error:
        pytest.skip(str(error))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return plan_launch(BIAS_GELU, "fp16", ((4, 64), (64,))).variant


@pytest.mark.parametrize("architecture", ["sm75", "sm80", "sm89", "sm90", "sm120"])
def test_nvrtc_compiles_for_each_generation(variant, architecture):
    for precision, (struct, _) in TYPES.items():
        if (precision, architecture) != ("bf16", "sm75"):  # which has no bf16
            code = compiler.cubin(variant._replace(type=struct), architecture)
            assert code.startswith(b"\x7fELF")
            assert ALIGNED.encode() in code and UNALIGNED.encode() in code


def test_a_kernel_is_compiled_once_unless_its_file_is_damaged(variant, tmp_path, monkeypatch):
    code = compiler.cubin(variant, "sm90")
    (stored,) = (tmp_path / "convtool" / "plugins").iterdir()
    stored.write_bytes(stored.read_bytes()[:500])
    assert compiler.cubin(variant, "sm90") == code
    assert compiler.cubin(variant, "sm80") != code
    monkeypatch.delattr(compiler, "_compile")
    assert compiler.cubin(variant, "sm90") == code


def test_an_unwritable_cache_only_costs_time(variant, tmp_path):
    (tmp_path / "convtool").write_text("a file in the folder's place")
    assert compiler.cubin(variant, "sm90").startswith(b"\x7fELF")


def test_a_gpu_that_nvrtc_does_not_know_is_named(variant):
    with pytest.raises(MachineError, match="sm_990"):
        compiler.cubin(variant, "sm990")
