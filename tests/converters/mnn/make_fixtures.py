"""Rewrites fixtures.npz.xz from the cases in from_onnx.py and from_json.py.

pip install MNN==3.6.1
python -m tests.converters.mnn.make_fixtures
"""

import tempfile
from pathlib import Path

from benchmarks import mnn_oracle
from tests.converters.mnn import fixtures, from_json, from_onnx


def make(name, case, folder):
    model = mnn_oracle.convert(case.write(folder), folder / "model.mnn", *case.flags)
    runs = []
    for inputs in () if name.startswith("refused") else case.samples():
        results = mnn_oracle.run(model, inputs, case.outputs)
        runs.append([inputs, dict(zip(case.outputs, results, strict=True))])
    found = sorted(folder.glob("model.mnn*"))
    return fixtures.Fixture({p.name.removeprefix("model.mnn"): p.read_bytes() for p in found}, runs)


if __name__ == "__main__":
    made, failures = {}, []
    for name, case in (from_onnx.CASES | from_json.CASES).items():
        with tempfile.TemporaryDirectory() as folder:
            try:
                made[name] = make(name, case, Path(folder))
            except Exception as error:
                failures.append(f"{name}: {error!r}")
    fixtures.save(made)
    raise SystemExit("\n".join(failures) or 0)
