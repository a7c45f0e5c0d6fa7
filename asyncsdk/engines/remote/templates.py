"""What a client can do about a server's chat template."""

from asyncsdk.engines import prompt_rules
from asyncsdk.engines.remote.connection import Connection
from asyncsdk.errors import AsyncSDKError
from asyncsdk.formats.model import SystemSupport
from asyncsdk.types import Message


async def find_system_support(connection: Connection, model: str) -> SystemSupport:
    """Ask vLLM's `/tokenize` which system messages are skipped. With no answer, assume none."""

    async def tokens(messages: list[Message]) -> object:
        try:
            answer = await connection.post("../tokenize", {"model": model, "messages": messages})
        except AsyncSDKError:
            return None
        return answer.get("tokens") if isinstance(answer, dict) else None

    return await prompt_rules.find_system_support(tokens)
