"""Lets code that starts and closes clients of its own run on the one shared engine."""

from asyncsdk.engines.base import Engine


class BorrowedEngine(Engine):
    """Passes each request to `lender`'s engine."""

    def __init__(self, lender):
        self._engine, self._host = lender._engine, lender._host
        self.model, self.context_length = self._engine.model, self._engine.context_length

    async def start(self):
        """The lender has done that."""

    async def aclose(self):
        """The lender will do that."""

    async def generate(self, request):
        mailbox = self._host.submit(request)
        try:
            while delta := await mailbox.receive():
                yield delta
            yield await mailbox.summary()
        finally:
            mailbox.abort()

    async def prepare(self, spec, backend):
        return await self._host.run(lambda: self._engine.prepare(spec, backend))

    async def render(self, request):
        return await self._host.render(request)

    async def stats(self):
        return await self._host.run(self._engine.stats)
