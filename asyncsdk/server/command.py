"""The `asyncsdk serve` command. Its flags are vLLM's, so vLLM's parser reads them."""

import sys
from collections.abc import Sequence

from asyncsdk.errors import ConfigError
from asyncsdk.support import vllm_versions
from asyncsdk.support.vllm_versions import require_vllm


def serve(flags: Sequence[str]) -> None:
    """Run the server until a signal stops it. Bad flags, or a missing vLLM, exit with status 2."""
    try:
        require_vllm()
        vllm_versions.warn_if_untested()  # Now, as the import may already fail.
        from asyncsdk.server import launch  # This imports vLLM.

        launch.run(flags)
    except ConfigError as error:
        print(f"asyncsdk serve: error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
