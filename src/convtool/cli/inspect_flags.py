"""What `inspect`, `run`, `verify` and `bench` share."""

from convtool.cli.flags import flag, section

as_json = flag("--json", "Print JSON.")
adapting = section(
    "As in the build",
    flag(
        "--outputs NAMES",
        "The tensors at which the graph is cut, separated by commas.",
        multiple=True,
        callback=lambda ctx, param, texts: ",".join(texts) or None,
    ),
    flag("--pin NAME=VALUE", "An input that is made a constant. Repeatable.", multiple=True),
    flag("--pad-nms N", "The number of boxes that NMS is padded to."),
)
