"""TensorRT's complaints without their noise, and what a user can do about each."""

import re

NO_SUCH_OPERATOR = "the runtime has no such operator"
_MISSING = re.compile(
    r"^false$|plugin.* not found|failed to load \w+ plugin|no runners|Op type \S+ is not supported",
    re.I | re.M,
)
_NOISE = re.compile(
    r"cudaError|CUDA driver|--- (Begin|End) node|While parsing node|Invalid Node|^\W*$"
)
_PREFIXES = re.compile(
    r'^.*&& "|^.*Error Code \d+: [\w ]+\(|^.*Assertion failed: (?:.*?: (?=[A-Z]))?|^\[.*?\] '
)
_SUFFIXES = re.compile(r'\s+In \S+ at /.*|\s*\(?/_src/.*|["\s.!]+$')
CUT = "end the model before it with --outputs, and do the rest outside the engine"
_WAYS_OUT = {
    "NonMaxSuppression": f"pass --pad-nms N for a result of fixed size, or {CUT}",
    "NonZero": f"export the model with Where and a mask in its place, or {CUT}",
    "Compress": f"export the model with Where and a mask in its place, or {CUT}",
    "Dropout": "export the model in evaluation mode",
    "If": "decide its condition with --shape or --pin, so that one branch remains",
    "Loop": "fix its number of rounds with --shape or --pin, so that it can be unrolled",
    "Reshape": "pass --shape with sizes that the model takes, or export it with free sizes",
}


def in_our_words(complaint: str) -> str:
    if _MISSING.search(complaint):
        return NO_SUCH_OPERATOR
    for line in complaint.splitlines():
        if not _NOISE.search(line):
            text = _SUFFIXES.sub("", _SUFFIXES.sub("", _PREFIXES.sub("", line)))
            is_internal = "CHECK(" in text or text.startswith("Assertion")
            return (
                "the runtime's compiler fails on it"
                if is_internal
                else f"the runtime refuses it: {text}"
            )
    return "the runtime refuses it with these types, shapes or attributes"


def way_out(op: str) -> str:
    return _WAYS_OUT.get(op, f"export the model with other operators in its place, or {CUT}")
