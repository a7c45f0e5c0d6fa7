"""Finds the tokens at the start of a prompt that the program wrote, and no user."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import date
from itertools import takewhile

from cachetools import LRUCache

from asyncsdk.engines.rules import template_arguments
from asyncsdk.errors import RequestError
from asyncsdk.protocol.cache_salts import mark_for
from asyncsdk.support.fingerprints import short_digest
from asyncsdk.types import Request

_MAX_MARKS = 4096


class SharedStarts:
    """Only the chat template knows where the user's text begins, so stand-ins are rendered."""

    def __init__(self, tokenize: Callable[[Request], Awaitable[list[int]]]) -> None:
        self._tokenize = tokenize
        self._marks: LRUCache[bytes, str] = LRUCache(_MAX_MARKS)

    async def cache_salt(self, request: Request) -> str:
        """Return the request's salt, marked with the start that it shares with all others."""
        if not request.stand_ins:
            return request.salt
        key = _key(request)
        if (mark := self._marks.get(key)) is None:
            mark = self._marks[key] = await self._find_mark(request)
        return mark + request.salt

    async def _find_mark(self, request: Request) -> str:
        try:
            prompts = [await self._tokenize(replace(request, prompt=x)) for x in request.stand_ins]
        except RequestError:  # The real prompt may still be fine, and then shares nothing.
            return ""
        same = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*prompts, strict=False))
        start = [tokens[0] for tokens in same]
        return mark_for(start[:-1])  # The last token may merge with the user's.


def _key(request: Request) -> bytes:
    """Hash all that the rendered stand-ins depend on. A template may write the date."""
    shown = (request.stand_ins[0], request.tools and request.tools.definitions, bool(request.spec))
    how = (template_arguments(request.options), request.options.get("special_tokens"), date.today())
    return short_digest(repr((shown, how)))
