"""The IPluginV3 classes. They derive from the runtime's own, so they are made once it is loaded."""

from functools import cache
from typing import Any

import numpy as np

from convtool.engine import plugin_kernels
from convtool.engine.runtime import Runtime
from convtool.plugins.launch import Launch, plan_launch
from convtool.plugins.spec import FIELDS, VERSION, Spec

_PRECISIONS = {"FLOAT": "fp32", "HALF": "fp16", "BF16": "bf16"}


@cache
def creators(runtime: Runtime) -> dict[str, Any]:
    """By plugin name."""
    trt = runtime.load()
    plugin_class = _plugin_class(trt)

    class Creator(trt.IPluginCreatorV3One):  # type: ignore[name-defined]
        def __init__(self, name: str) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = name, VERSION, ""
            self._fields = _Fields(trt, {field: [] for field in FIELDS[name]})
            self.field_names = self._fields.collection

        def create_plugin(self, layer: str, fields: Any, phase: Any) -> Any:
            values = {field.name: field.data for field in fields if field.size}
            is_running = phase == trt.TensorRTPhase.RUNTIME
            return plugin_class(Spec.from_fields(self.name, values), is_running)

    return {name: Creator(name) for name in FIELDS}


class _Fields:
    """TensorRT's collection holds bare pointers, so this keeps what they point to."""

    def __init__(self, trt: Any, values: dict[str, list[int]]) -> None:
        self._arrays = {name: np.array(numbers, np.int32) for name, numbers in values.items()}
        self._fields = [
            trt.PluginField(name, array, trt.PluginFieldType.INT32)
            for name, array in self._arrays.items()
        ]
        self.collection = trt.PluginFieldCollection(self._fields)


def _plugin_class(trt: Any) -> Any:
    bases = trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime

    class Plugin(*bases):  # type: ignore[misc]
        def __init__(self, spec: Spec, is_running: bool) -> None:
            for base in bases:
                base.__init__(self)
            self.spec, self.is_running = spec, is_running
            self.plugin_name, self.plugin_version, self.plugin_namespace = spec.name, VERSION, ""
            self.num_outputs = 1
            # The id lets layers that are alike share one timing; `inspect` shows the metadata.
            self.timing_cache_id = self.metadata_string = " ".join(
                f"{name}={':'.join(map(str, values))}" for name, values in spec.to_fields().items()
            )
            self._fields = _Fields(trt, spec.to_fields())

        def get_capability_interface(self, kind: Any) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.spec, self.is_running)

        def attach_to_context(self, context: Any) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return self._fields.collection

        def get_output_data_types(self, types: list[Any]) -> list[Any]:
            return types[:1]

        def get_output_shapes(
            self, shapes: list[Any], shape_inputs: Any, builder: Any
        ) -> list[Any]:
            return [trt.DimsExprs(shapes[0])]

        def supports_format_combination(self, at: int, tensors: list[Any], inputs: int) -> bool:
            tensor = tensors[at].desc
            return (
                inputs == 1 + len(self.spec.operand_axes)
                and tensor.format == trt.TensorFormat.LINEAR
                and tensor.type.name in _PRECISIONS
                and tensor.type == tensors[0].desc.type
            )

        def configure_plugin(self, inputs: list[Any], outputs: list[Any]) -> None:
            """The bindings insist on this method and the next, though there is nothing to set."""

        def set_tactic(self, tactic: int) -> None:
            pass

        def on_shape_change(self, inputs: list[Any], outputs: list[Any]) -> None:
            if self.is_running:  # a builder may have no GPU
                plugin_kernels.load(self._plan(inputs).variant)

        def enqueue(
            self,
            inputs: list[Any],
            outputs: list[Any],
            sources: list[int],
            targets: list[int],
            workspace: int,
            stream: int,
        ) -> None:
            plugin_kernels.start(self._plan(inputs), sources, targets[0], stream)

        def _plan(self, inputs: list[Any]) -> Launch:
            shapes = tuple(tuple(tensor.dims) for tensor in inputs)
            return plan_launch(self.spec, _PRECISIONS[inputs[0].type.name], shapes)

    return Plugin
