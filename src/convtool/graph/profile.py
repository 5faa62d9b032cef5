"""The range of shapes that each input may take."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from convtool.errors import InputError
from convtool.graph import sizes
from convtool.graph.infer import forget
from convtool.graph.ir import Graph, Variable
from convtool.graph.sizes import Size, is_static
from convtool.options import Dims, Profile, ShapeRange, format_shape

DEFAULT_BATCH = (1, 4, 8)
Span = tuple[int, int, int]  # min, opt and max of one size


def choose_profile(
    graph: Graph, given: Mapping[str, Any], seen: Mapping[str, Sequence[Dims]], hints: Profile
) -> tuple[Profile, list[str]]:
    """Sizes come from `given`, then from the samples, then from hints. Also returns notes."""
    names = [tensor.name for tensor in graph.inputs]
    for name in given.keys() - names:
        raise InputError(f"--shape names '{name}', but the model's inputs are: {', '.join(names)}")
    spans: dict[str, list[Span | None]] = {}
    by_size: dict[Size, Span] = {}
    notes = []
    asked = {name: ShapeRange.of(shape) for name, shape in given.items()}
    sampled = {name: _range_of(shapes) for name, shapes in seen.items() if shapes}
    for source, ranges in [("--shape", asked), ("--inputs", sampled), ("inference.yml", hints)]:
        for tensor in graph.inputs:
            if tensor.name in spans or tensor.name not in ranges:
                continue
            found = _spans(tensor, ranges[tensor.name], strict=ranges is asked)
            if found is None:
                continue
            shape = tensor.shape or [None] * len(found)
            spans[tensor.name] = [
                by_size.get(d, s) if ranges is not asked else s
                for d, s in zip(shape, found, strict=True)
            ]
            by_size = {
                d: s
                for d, s in zip(shape, found, strict=True)
                if isinstance(d, Size) and shape.count(d) == 1
            } | by_size
            if ranges is not asked and not is_static(tensor.shape):
                notes.append(
                    f"The sizes of '{tensor.name}' come from {source}; --shape sets others."
                )
    for tensor in graph.inputs:
        if tensor.name not in spans and tensor.shape is not None:
            spans[tensor.name] = [
                by_size.get(d) if isinstance(d, Size) else (d, d, d) for d in tensor.shape
            ]
    lacking = [t for t in graph.inputs if t.name not in spans or None in spans[t.name][1:]]
    if lacking:
        flags = " ".join(
            _example_flag(tensor)
            for tensor in graph.inputs
            if tensor.name not in spans or None in spans[tensor.name]
        )
        raise InputError(
            f"the model leaves some sizes free: pass --inputs, or add and adjust {flags}"
        )
    if any(None in row for row in spans.values()):
        notes.append(
            "The batch size is free, so it ranges from 1 to 8; --shape sets another range."
        )
    profile = {name: _as_range([span or DEFAULT_BATCH for span in spans[name]]) for name in names}
    for name, shapes in profile.items():
        if math.prod(shapes.min) > sizes.LARGEST:
            raise InputError(
                f"the input '{name}' has the shape {format_shape(shapes.min)}, which is over the "
                f"limit of {sizes.LARGEST:,} elements"
            )
    return profile, notes


def _range_of(shapes: Sequence[Dims]) -> ShapeRange:
    counts = Counter(shapes)
    usual = max(counts, key=lambda shape: (counts[shape], sizes.volume(shape)))
    columns = list(zip(*shapes, strict=True))
    return ShapeRange(tuple(map(min, columns)), usual, tuple(map(max, columns)))


def _as_range(spans: Sequence[Span]) -> ShapeRange:
    return ShapeRange(*(tuple(span[corner] for span in spans) for corner in range(3)))


def _spans(tensor: Variable, shapes: ShapeRange, strict: bool) -> list[Span] | None:
    spans: list[Span] = list(zip(*shapes, strict=True))
    if tensor.shape is None:
        return spans
    fitted = [
        (d, d, d) if isinstance(d, int) else s for d, s in zip(tensor.shape, spans, strict=False)
    ]
    if strict and (fitted != spans or tensor.rank != len(spans)):
        raise InputError(
            f"--shape {tensor.name}={shapes} does not fit the model, which declares "
            f"{describe(tensor)}"
        )
    return fitted if tensor.rank == len(spans) else None


def describe(tensor: Any) -> str:
    """The tensor's shape, with `?` for a size that has no name."""
    shape = tensor.shape and ["?" if "?" in str(dim) else dim for dim in tensor.shape]
    return format_shape(shape)


def _example_flag(tensor: Variable) -> str:
    if tensor.shape is None:
        return "--shape " + shlex.quote(f"{tensor.name}=MIN:OPT:MAX")
    examples = [DEFAULT_BATCH] + [(32, 224, 640)] * len(tensor.shape)
    spans = [
        (d, d, d) if isinstance(d, int) else e for d, e in zip(tensor.shape, examples, strict=False)
    ]
    return "--shape " + shlex.quote(f"{tensor.name}={_as_range(spans)}")


def apply_profile(graph: Graph, profile: Profile) -> None:
    """Gives the inputs' sizes their bounds. Those that cannot vary become numbers."""
    uses = defaultdict(list)
    for tensor in graph.inputs:
        for dim, span in zip(
            tensor.shape or (), zip(*profile[tensor.name], strict=True), strict=False
        ):
            uses[dim].append((tensor, span))
    for index, tensor in enumerate(graph.inputs):
        shape = []
        for axis, span in enumerate(zip(*profile[tensor.name], strict=True)):
            dim = tensor.shape[axis] if tensor.shape else "?"
            # Exporters reuse names carelessly: one stands for one size only if nothing says no.
            tensors, spans = zip(*uses[dim] or [(tensor, span)], strict=True)
            keeps = (
                "?" not in str(dim) and len(set(spans)) == 1 and len(set(tensors)) == len(tensors)
            )
            shape.append(sizes.named(str(dim) if keeps else f"?{index}.{axis}", span[0], span[2]))
        tensor.shape = tuple(shape)
    forget(graph)


def corner(profile: Profile, which: str) -> dict[str, Dims]:
    """Every input's "min", "opt" or "max" shape."""
    return {name: getattr(shapes, which) for name, shapes in profile.items()}
