from dataclasses import fields
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convtool.cli import main
from convtool.cli.flags import given as given_flags
from convtool.errors import InputError
from convtool.options import Options, ShapeRange, format_shape, parse_size
from tests.helpers import convtool
from tests.jobs.support import build


def parsed(line):
    flags = main.commands["build"].make_context("build", line.split()).params
    model, output = flags.pop("model"), flags.pop("output")
    return model, output, Options.of(given_flags(flags))


@pytest.mark.parametrize("command", ["build", "optimize"])
def test_every_option_has_a_flag(command):
    flags = {parameter.name for parameter in main.commands[command].params}
    assert {option.name for option in fields(Options)} <= flags


def test_no_flags_are_the_defaults():
    assert parsed("m.onnx")[2] == Options()


def test_flags_become_typed_options():
    options = parsed(
        "m --outputs a,b --outputs c --pin k=3 --pin s=1,2.5 --pin t=True --pin v=v.npy --no-tf32 "
        "--plugins GELU,prelu --workspace 2GiB --max-latency 3ms --precision FP16 --opt-level 0"
    )[2]
    assert options.outputs == ("a", "b", "c")
    assert options.pin == {"k": 3, "s": [1, 2.5], "t": True, "v": Path("v.npy")}
    assert (options.plugins, options.precision, options.tf32) == (("gelu", "prelu"), "fp16", False)
    assert (options.workspace, options.max_latency, options.opt_level) == (2**31, 3, 0)


@pytest.mark.parametrize(
    ("text", "size"),
    [("512", 512), ("1.5 kB", 1500), ("2MB", 2e6), ("2M", 2**21), ("1gib", 2**30), ("7B", 7)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@given(st.text(min_size=1), st.lists(st.integers(0, 999), max_size=5))
def test_any_name_can_be_given_a_shape(name, dims):
    shape = ShapeRange.of(dims)
    assert Options(shape=[f"{name}={shape}"]).shape == {name: shape}


_SCALARS = st.one_of(st.booleans(), st.integers(), st.floats(), st.text())
_VALUES = st.recursive(
    _SCALARS, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4
)


@given(_VALUES)
def test_any_value_is_taken_or_refused_by_name(value):
    for option in fields(Options):
        try:
            options = Options.of({option.name: value})
        except InputError as error:
            assert option.name.replace("_", "-") in str(error)
        else:
            assert repr(Options(**vars(options))) == repr(options)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--shape 1x3x32x32", "NAME=VALUE"),
        ("--shape image=1x-1", "is no shape"),
        ("--shape image=4:2:8", "min <= opt <= max"),
        ("--shape image=1 --shape image=2", "two values"),
        ("--tolerance nan", "--tolerance: it must be a positive number"),
        ("--max-engine-size big", "is no size"),
        ("--opt-level 6", "0 to 5"),
        ("--plugins relu", "gelu, prelu"),
        ("--pin k=three", "no number"),
        ("-j 2", "convtool.toml"),
        ("--minShapes=image:1x3x32x32", "needs all of"),
        ("--shapes=1x3", "NAME:"),
        ("--saveEngine", "needs a value"),
    ],
)
def test_bad_usage_names_its_cause(flags, cause):
    assert cause in build("convnet.onnx", *flags.split(), code=2).stderr


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "--onnx=m.onnx --saveEngine=e.plan --fp16 --noTF32 --builderOptimizationLevel=4",
            "m.onnx -o e.plan --precision fp16 --no-tf32 --opt-level 4",
        ),
        (
            "--onnx m --timingCacheFile t --memPoolSize=workspace:64 --inputs s.npz",
            "m --timing-cache t --workspace 64MiB --inputs s.npz",
        ),
        ("--onnx=m --memPoolSize=workspace:2G", "m --workspace 2GiB"),
        ("--onnx=m --workspace=64", "m --workspace 64MiB"),
        ("m --shapes=a:1x3,'b:0':2,c:1:scalar", "m --shape a=1x3 --shape b:0=2 --shape c:1=scalar"),
        ("m --optShapes=a:2x3", "m --shape a=2x3"),
        ("m --minShapes=a:1 --maxShapes=a:8 --optShapes=a:4 --shapes=a:5", "m --shape a=1:4:8"),
    ],
)
def test_trtexec_flags(theirs, ours):
    assert parsed(theirs) == parsed(ours)


def test_other_trtexec_flags_are_all_named():
    flags = ["--int8", "--useDLACore=0", "--verbose", "--memPoolSize=dlaSRAM:1"]
    message = convtool("--onnx=convnet.onnx", *flags).stderr
    for text in ["unsupported", "--precision int8", "--useDLACore", "--verbose", "dlaSRAM"]:
        assert text in message


def test_named_sizes_do_not_run_together():
    assert [format_shape(s) for s in [("batch", 3), ("n", 32)]] == ["batch x 3", "nx32"]
