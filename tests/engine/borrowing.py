"""Lets code that starts and closes clients of its own run on the one shared engine."""

from dataclasses import replace

from asyncsdk.engines.base import Engine


class BorrowedEngine(Engine):
    """Passes each request to `lender`'s engine, with `adjust(request)` as its options."""

    def __init__(self, lender, adjust=lambda request: request.options):
        self._engine, self._host, self._adjust = lender._engine, lender._host, adjust
        self.model = self._engine.model

    async def start(self):
        """The lender has done that."""

    async def aclose(self):
        """The lender will do that."""

    async def generate(self, request):
        mailbox = self._host.submit(replace(request, options=self._adjust(request)), None)
        try:
            while delta := await mailbox.receive():
                yield delta
            yield await mailbox.summary()
        finally:
            mailbox.abort()

    async def prepare(self, spec, backend):
        return await self._host.call(lambda: self._engine.prepare(spec, backend))

    async def stats(self):
        return await self._host.call(self._engine.stats)
