"""What a client can do about a server's chat template."""

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.prompt_rules import SystemSupport
from asyncsdk.engines.remote.connection import Connection
from asyncsdk.errors import AsyncSDKError, ConfigError
from asyncsdk.protocol.server import ServerFeatures
from asyncsdk.types import Message, Request


async def find_system_support(connection: Connection, model: str) -> SystemSupport:
    """Ask vLLM's `/tokenize` which system messages are skipped. With no answer, assume none."""

    async def tokens(messages: list[Message]) -> object:
        try:
            answer = await connection.post("../tokenize", {"model": model, "messages": messages})
        except AsyncSDKError:
            return None
        return answer.get("tokens") if isinstance(answer, dict) else None

    return await prompt_rules.find_system_support(tokens)


def renderer_arguments(request: Request, features: ServerFeatures | None) -> dict[str, object]:
    """Return the `chat_template_kwargs` that our server reads, or refuse what needs them."""
    if features is not None and features.extends_renderer:
        return prompt_rules.renderer_arguments(request)
    if request.options.get("special_tokens") == "text":
        which = "a stock vLLM server" if features is None else "this older one"
        raise ConfigError(
            f'special_tokens="text" needs a current `asyncsdk serve`: {which} reads turn markers '
            "in any message as tokens."
        )
    return {}
