"""Fits a prompt into the model's context: measures it, and trims a conversation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from asyncsdk.calls.images import has_images, with_images_salted
from asyncsdk.engines.host import EngineHost
from asyncsdk.engines.rules import max_tokens_with_thinking
from asyncsdk.errors import RequestError
from asyncsdk.types import DEFAULT_MAX_TOKENS, Message, Options, Prompt, Request
from asyncsdk.types.messages import SYSTEM_ROLES, texts_of

_TEMPLATE_TOKENS = 512  # More than a chat template adds to a short conversation.
_MOST_CHARACTERS_PER_TOKEN = 32  # Far more than any text has on average.


@dataclass(frozen=True)
class Room:
    """The part of the context that a prompt may take."""

    host: EngineHost
    request: Request
    """All that is rendered with the prompt, such as the tools."""
    tokens: int

    async def holds(self, prompt: Prompt) -> bool:
        # A token holds at least one byte, so a short text needs no counting.
        plain = None if self.request.tools or has_images(prompt) else prompt.text
        if plain and len(plain.encode()) + _TEMPLATE_TOKENS <= self.tokens:
            return True
        texts = (text for each in prompt.messages or () for text in texts_of(each.get("content")))
        if sum(map(len, texts)) > _MOST_CHARACTERS_PER_TOKEN * self.tokens:
            return False
        request = replace(self.request, prompt=with_images_salted(prompt, self.request.salt))
        try:
            return (await self.host.render(for_rendering(request))).tokens <= self.tokens
        except RequestError as error:
            if error.limit is None:
                raise
            return False


def for_rendering(request: Request) -> Request:
    """Keep what a chat template reads. Beside tools, it is told whether there is a schema."""
    return replace(request, spec=request.spec if request.tools else None, source=None, labels=None)


def tokens_beside_examples(options: Options, context: int) -> int:
    """Examples leave the answer its `max_tokens`, up to a quarter of the context."""
    return context - min(options.get("max_tokens") or DEFAULT_MAX_TOKENS, context // 4)


def tokens_for_history(options: Options, context: int, *, can_think: bool) -> list[int]:
    """Return the sizes to try in turn. The last leaves the answer at most half the context."""
    thinks = can_think and options.get("thinking") is not False
    default = max_tokens_with_thinking(options) if thinks else DEFAULT_MAX_TOKENS
    if (asked := options.get("max_tokens")) and asked > context // 2:
        return [context - asked, context - context // 2]
    return [context - min(asked or default, context // 2)]


async def trimmed(
    prompt: Prompt, compose: Callable[[Prompt], Prompt], rooms: Sequence[Room]
) -> Prompt:
    """Leave out the oldest exchanges until the rest fits the first room that it can be made to."""
    messages = prompt.messages or ()
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    last_user = users[-1] if users else -1
    cuts = _cuts(messages, last_user)

    def cut_at(number: int) -> Prompt:
        kept = (
            message
            for at, message in enumerate(messages)
            if at >= cuts[number] or at == last_user or message["role"] in SYSTEM_ROLES
        )
        return replace(prompt, messages=tuple(kept))

    too_few, enough = 0, len(cuts) - 1
    if enough == 0:
        return prompt
    for room in rooms:
        if await room.holds(compose(prompt)):
            return prompt
        if await room.holds(compose(cut_at(enough))):
            break
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if await room.holds(compose(cut_at(middle))):
            enough = middle
        else:
            too_few = middle

    # Each new cut costs a prefill of all that is kept. So up to half of what fits goes too, and of
    # those cuts we take the roundest number in binary: later turns will choose it again.
    last = len(cuts) - 1
    if cuts[enough] <= last_user:
        last = sum(cut <= last_user for cut in cuts) - 1
    candidates = range(enough, (enough + last) // 2 + 1)
    return cut_at(max(candidates, key=lambda number: number & -number))


def _cuts(messages: Sequence[Message], last_user: int) -> list[int]:
    """Return the indices at which the kept messages may start. The first, 0, keeps them all.

    An exchange starts with a user's message. After the last of those, each turn of calls is one.
    """
    cuts: list[int] = []
    called_at: dict[str, int] = {}
    last_call = len(messages)
    for at, message in enumerate(messages):
        if message["role"] == "user" or (message["role"] == "assistant" and at > last_user):
            cuts.append(at)
        for call in message.get("tool_calls") or ():
            called_at[str(call.get("id"))] = last_call = at
        if message["role"] == "tool":
            own_call = called_at.get(str(message.get("tool_call_id")), last_call)
            while cuts and cuts[-1] > own_call:
                cuts.pop()
    opening = next((at for at, x in enumerate(messages) if x["role"] not in SYSTEM_ROLES), 0)
    return [0, *(cut for cut in cuts if cut > opening)]
