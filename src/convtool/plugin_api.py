"""The call that lets another Python program load an engine built with --plugins."""

import sys

from convtool.engine import plugins
from convtool.engine.runtime import BY_NAME, choose_runtime
from convtool.options import Options


def register_plugins(runtime: str | None = None) -> None:
    """Makes ConvtoolGelu and ConvtoolPrelu known to TensorRT; call it before loading the engine.

    `runtime` is "tensorrt" or "rtx". The default is whichever the program has imported, and
    otherwise the one that `build` would choose.
    """
    named = Options(runtime=runtime).runtime
    imported = [known for known in BY_NAME.values() if known.module in sys.modules]
    for chosen in imported if imported and not named else [choose_runtime(named)]:
        plugins.register_plugins(chosen, will_run=True)
