"""The rules about prompts that all engines share: size, system messages and special tokens."""

from collections.abc import Awaitable, Callable, Sequence

from asyncsdk.errors import RequestError
from asyncsdk.formats.model import SystemSupport
from asyncsdk.protocol.server import ADDED_SYSTEM, HAS_SCHEMA, KEEP_TOKENS, SHOWN_TOOLS
from asyncsdk.types import Message, Request
from asyncsdk.types.messages import SYSTEM_ROLES, join_contents

TOO_LONG = "The prompt is too long: "


def plain_text(request: Request) -> str:
    """Return the text to send when no chat template applies."""
    if request.tools is not None:
        raise RequestError("This model has no chat template, so it cannot be given tools.")
    if request.prompt.text is None:
        raise RequestError("This model has no chat template, so its prompt must be a string.")
    return request.prompt.text


def lacks_chat_template(error: Exception) -> bool:
    """Whether vLLM found no template: in the tokenizer, the processor or its own code."""
    return "must provide a chat template" in str(error).lower()


def too_long(tokens: int, context_length: int, size: str | None = None) -> RequestError:
    """`size` says what was counted, if that was not simply the prompt's tokens."""
    # OpenAI's clients know this error by the words "maximum context length".
    return RequestError(
        f"{TOO_LONG}it has {size or f'{tokens:,} tokens'}. This model's maximum context length is "
        f"{context_length} tokens (max_model_len), for the prompt, any shown schema and the "
        "answer together.",
        prompt_tokens=tokens,
        limit=context_length,
    )


def check_message_count(messages: Sequence[object], context_length: int) -> None:
    """Refuse more messages than the context has tokens, without reading any of them."""
    if (count := len(messages)) > context_length:
        raise too_long(count, context_length, f"{count:,} messages, so at least {count:,} tokens")


def renderer_arguments(request: Request) -> dict[str, object]:
    """Return the entries of `chat_template_kwargs` that the SDK's extended renderer reads."""
    arguments: dict[str, object] = {}
    if request.options.get("special_tokens") == "keep":
        arguments[KEEP_TOKENS] = True
    if request.prompt.adds_to_default_system:
        arguments[ADDED_SYSTEM] = True
    if request.tools is not None:
        arguments |= {SHOWN_TOOLS: request.tools.definitions, HAS_SCHEMA: request.spec is not None}
    return arguments


def refuses_system_role(error: Exception) -> bool:
    """Whether a chat template's error may be about a system message. Their wording varies."""
    message = str(error).lower()
    return "system" in message or "roles" in message


async def find_system_support(
    render: Callable[[list[Message]], Awaitable[object]],
) -> SystemSupport:
    """Find out which system messages a template skips, refuses, or lets a later one displace.

    `render` returns a conversation's text or tokens, or `None` if the template refuses it.
    """
    user, assistant = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
    system = {"role": "system", "content": "Be kind."}

    async def shows(before: list[Message], after: list[Message]) -> bool | None:
        one = await render([*before, {"role": "system", "content": "Be brief."}, *after])
        if one is None:
            return None
        return one != await render([*before, {"role": "system", "content": "Explain."}, *after])

    if (shows_first := await shows([], [user])) is not True:
        # A refusal may have another cause. If it has not, a real request will meet it too.
        return "anywhere" if shows_first is None else "nowhere"
    shows_later = await shows([user, assistant], [user])
    keeps_first = shows_later and await shows([], [user, assistant, system, user])
    return "anywhere" if keeps_first else "first"


def fold_system_messages(messages: Sequence[Message], support: SystemSupport) -> list[Message]:
    """Move each system message that the template would lose into a user message.

    It joins the user message that follows it, or else becomes one.
    """
    if support == "anywhere":
        return list(messages)
    folded: list[Message] = []
    waiting: list[Message] = []

    def merge_into(user: Message) -> Message:
        contents = [message.get("content") for message in waiting]
        waiting.clear()
        return {**user, "content": join_contents(*contents)}

    for index, message in enumerate(messages):
        if message["role"] in SYSTEM_ROLES and (index > 0 or support == "nowhere"):
            waiting.append(message)
        elif not waiting:
            folded.append(message)
        elif message["role"] == "user":
            waiting.append(message)
            folded.append(merge_into(message))
        else:
            folded += [merge_into({"role": "user"}), message]
    return [*folded, merge_into({"role": "user"})] if waiting else folded
