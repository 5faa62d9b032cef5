import pytest

import convtool
from convtool.accuracy.emulate import emulated
from convtool.accuracy.error import relative_error
from convtool.engine import cuda
from tests.helpers import save_model
from tests.passes.quantize.models import MODELS, Quantized, samples

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("precision", ["int8", "fp8"])
@pytest.mark.parametrize("name", ["encoder", "residual_net", "mobile_net"])
def test_the_gpu_computes_what_the_cpu_predicted(tmp_path, name, precision):
    if precision == "fp8" and int(cuda.find_gpu().architecture.removeprefix("sm")) < 89:
        pytest.skip("this GPU has no FP8")
    function, shape = MODELS[name]
    model, inputs = save_model(tmp_path / "m.onnx", function, shape), samples(shape, 12)
    engine, saved = tmp_path / "m.engine", tmp_path / "saved.onnx"
    try:
        record = convtool.build(
            model, engine, precision=precision, inputs=inputs, tolerance=0.06, save_onnx=saved
        )
    except convtool.UnbuildableError as error:
        if "no INT8 convolutions" not in str(error):
            raise
        pytest.skip("this version of the runtime has no INT8 convolutions")
    checks = {check.subject: check for check in record.checks}
    assert checks.keys() >= {precision, "engine"}, "\n".join(record.notes)
    predicted, measured = checks[precision], checks["engine"]
    assert measured.error == pytest.approx(predicted.error, rel=0.25)
    # The same errors, not just errors of the same size: unrelated ones would differ by 1.4 times.
    on_gpu = convtool.run(engine, inputs[:1])[0]["y"]
    on_cpu = emulated(Quantized(record, saved).graph)(inputs[0])[0]
    assert relative_error(on_gpu, on_cpu) < 0.9 * predicted.error
