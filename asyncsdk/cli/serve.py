"""`asyncsdk serve`. Its flags are vLLM's, so vLLM's parser reads them."""

import importlib.util
import sys

from asyncsdk import ConfigError
from asyncsdk.engines.embedded.engine import NOT_INSTALLED


def serve(argv: list[str]) -> None:
    """Run vLLM's OpenAI-compatible server, with this SDK's guided decoding."""
    try:
        if importlib.util.find_spec("vllm") is None:
            raise ConfigError(NOT_INSTALLED)
        from asyncsdk.server import launch

        launch.run(argv)
    except ConfigError as error:
        print(f"asyncsdk serve: error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
