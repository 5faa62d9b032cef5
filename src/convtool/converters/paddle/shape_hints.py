"""The shapes that PaddleX and PaddleOCR ship in `inference.yml`."""

from pathlib import Path
from typing import Any

from convtool.converters.paddle.program import MALFORMED
from convtool.errors import InputError
from convtool.options import Profile, ShapeRange

MOST_NESTING = 100
_PLACES = [
    ("Hpi", "backend_configs", "tensorrt", "dynamic_shapes"),
    ("Hpi", "backend_configs", "paddle_infer", "trt_dynamic_shapes"),
]


def read_shape_hints(path: Path) -> Profile:
    import yaml

    try:
        # Composing makes no objects, so no tag runs code, and no odd entry gets in the way.
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        content, depth = path.read_bytes(), 0
        for event in yaml.parse(content, loader):  # composing recurses in C, and would crash
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_NESTING:
                raise yaml.YAMLError(f"it nests more than {MOST_NESTING} deep")
        document = yaml.compose(content, loader)
        found = next(filter(None, (_entry(document, place) for place in _PLACES)), None)
        return {
            str(name.value): ShapeRange.of([_shape(corner) for corner in corners.value])
            for name, corners in (found.value if found and found.id == "mapping" else ())
        }
    except yaml.YAMLError as error:
        raise InputError(f"{path} is no valid YAML in UTF-8 or UTF-16: {error}") from error
    except (*MALFORMED, InputError) as error:
        raise InputError(f"{path} must give each input a min, opt and max shape: {error}") from None


def _entry(node: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        entries = node.value if node and node.id == "mapping" else ()
        node = next((value for name, value in entries if name.value == key), None)
    return node


def _shape(node: Any) -> list[int]:
    return [int(size.value) for size in node.value]
