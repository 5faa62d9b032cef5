import io
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polygraphy.json import save_json

from convtool.accuracy.samples import Samples
from convtool.errors import InputError
from convtool.options import parse_shapes
from tests.helpers import convtool, make_graph, save_model, weights

X, IDS = weights(2, 4), np.int64([[1], [0]])
SAMPLE = {"x": X, "ids": IDS}
SPECS = ("n", 4), (np.int64, ("n", 1))


def model(g, x, ids):
    return g.Add(x, g.cast(ids, np.float32))


def read(source, batch="1:2:3"):
    low, usual, high = batch.split(":")
    flags = [f"{name}={low}x{n}:{usual}x{n}:{high}x{n}" for name, n in (("x", 4), ("ids", 1))]
    return list(Samples(source, make_graph(model, *SPECS).inputs).within(parse_shapes(flags)))


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def as_json(encoding):
    text = json.dumps({"x": X.tolist(), "ids": IDS.tolist()}, indent=1).replace("\n", "\r\n")
    return lambda path: path.write_bytes(text.encode(encoding))


def file_per_input(path):
    path.mkdir()
    (path / ".DS_Store").write_bytes(b"\0")
    for name, values in SAMPLE.items():
        np.save(path / name, values)


WRITERS = {
    "plain.npz": lambda path: np.savez(path, **SAMPLE),
    "样本 1.NPZ": lambda path: path.write_bytes(npz(**SAMPLE, labels=IDS)),
    "unnamed.npz": lambda path: np.savez_compressed(path, X, IDS),
    "other types.npz": lambda path: np.savez(path, x=X.astype(">f8"), ids=IDS.astype(np.uint8)),
    "fortran.npz": lambda path: np.savez(path, x=np.asfortranarray(X), ids=IDS),
    "polygraphy.json": lambda path: save_json([SAMPLE], str(path)),
    "notepad.JSON": as_json("utf-8-sig"),
    "powershell.json": as_json("utf-16"),
    "folder": file_per_input,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_sample(tmp_path, name):
    WRITERS[name](tmp_path / name)
    (sample,) = read(tmp_path / name)
    for key, values in SAMPLE.items():
        np.testing.assert_array_equal(sample[key], values, strict=True)


def test_a_folder_of_samples_without_a_batch_axis(tmp_path):
    for row in range(2):
        np.savez(tmp_path / str(row), x=X[row], ids=IDS[row])
    np.testing.assert_array_equal(np.concatenate([s["x"] for s in read(tmp_path)]), X)


@pytest.mark.parametrize(("batch", "rows"), [("1:1:1", [[0], [1]]), ("3:3:3", [[0, 1, 0]])])
def test_batches_are_split_or_repeated_to_fit(batch, rows):
    samples = read(SAMPLE, batch)
    np.testing.assert_array_equal([sample["x"] for sample in samples], X[rows])
    np.testing.assert_array_equal([sample["ids"] for sample in samples], IDS[rows])


BROKEN = {
    "lacks the input 'x'": npz(image=X, ids=IDS),
    "has the shape 2x5": npz(x=weights(2, 5), ids=IDS),
    "float32 values": npz(x=X, ids=X[:, :1]),
    "uint8 values": npz(x=X.astype(np.uint8), ids=IDS),
    "float64 values": npz(x=np.full((2, 4), 1e300), ids=IDS),
    "holds NaN": npz(x=X * np.nan, ids=IDS),
    "no rows": npz(x=X[:0], ids=IDS[:0]),
    "never loaded": npz(x=np.array([{}]), ids=IDS),
    "pickles": pickle.dumps(SAMPLE),
    "damaged": npz(**SAMPLE)[:200],
    "another kind": b"",
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_bad_sample_is_named_with_the_cause(tmp_path, cause):
    (tmp_path / "bad.npz").write_bytes(BROKEN[cause])
    path = save_model(tmp_path / "m.onnx", model, *SPECS)
    result = convtool("optimize", path, "-o", tmp_path / "o.onnx", "--inputs", tmp_path / "bad.npz")
    assert result.exit_code == 2
    assert "bad.npz" in result.stderr
    assert cause in result.stderr


def test_an_empty_folder(tmp_path):
    with pytest.raises(InputError, match="holds no samples"):
        read(tmp_path)


@given(st.integers(0, len(npz(**SAMPLE)) - 1), st.integers(0, 255))
def test_a_damaged_byte_is_an_input_error_or_harmless(tmp_path, place, byte):
    content = npz(**SAMPLE)
    (tmp_path / "s.npz").write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
    try:
        (sample,) = read(tmp_path / "s.npz")
    except InputError as error:
        assert "s.npz" in str(error)
    else:
        np.testing.assert_array_equal(sample["x"], X)
