"""Picks each request's backend, from its constraint alone."""

import hashlib
import importlib
import threading
from collections import defaultdict
from concurrent.futures import Future

from llguidance import LLTokenizer

from asyncsdk.decoding.backends.base import Compiled, Compiler
from asyncsdk.decoding.cache import CompileCache
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.decoding.wire import Guidance
from asyncsdk.errors import SchemaError
from asyncsdk.schemas.spec import Backend, BackendName, Spec

_MODULES: dict[BackendName, str] = {
    "llguidance": "llguidance",
    "xgrammar": "xgrammar",
    "outlines": "outlines",
    "lm-format-enforcer": "enforcer",
}
_AUTO: tuple[BackendName, ...] = ("llguidance", "xgrammar")


class Router:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.cache: CompileCache[Compiled] = CompileCache()
        self._compilers: dict[BackendName, Compiler] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def route(self, guidance: Guidance) -> Future[Compiled]:
        wanted = self._lookup(guidance.spec, guidance.backend)
        if guidance.while_compiling is None or wanted.done():
            return wanted
        chosen: Future[Compiled] = Future()

        def stand_in(quick: Future[Compiled]) -> None:
            refused = wanted.done() and wanted.exception()
            source = wanted if quick.exception() or refused else quick
            source.add_done_callback(lambda done: _copy(done, chosen))

        self._lookup(guidance.spec, guidance.while_compiling).add_done_callback(stand_in)
        return chosen

    def _lookup(self, spec: Spec, backend: Backend) -> Future[Compiled]:
        candidates = _AUTO if backend == "auto" else (backend,)
        digest = hashlib.blake2b(spec.source.encode(errors="surrogatepass")).digest()
        key = (candidates, spec.kind, digest)
        return self.cache.get(key, candidates[0], lambda: self._compile(spec, candidates))

    def _compile(self, spec: Spec, candidates: tuple[BackendName, ...]) -> Compiled:
        first, *others = candidates
        try:
            return self._compiler(first).compile(spec)
        except SchemaError as refusal:
            # A constraint that is broken in itself names no backend, and another would not help.
            if not others or refusal.backend is None:
                raise
            try:
                return self._compile(spec, tuple(others))
            except Exception:
                raise refusal from None

    def _compiler(self, name: BackendName) -> Compiler:
        """A backend's data about the tokenizer is built once, when it is first needed."""
        with self._locks[name]:
            if name not in self._compilers:
                module = importlib.import_module(f"asyncsdk.decoding.backends.{_MODULES[name]}")
                self._compilers[name] = module.COMPILER(self.vocabulary)
            return self._compilers[name]


def router_without_a_model() -> Router:
    """What a backend can enforce does not depend on the tokens, so single bytes will do."""
    tokenizer = LLTokenizer("byte")
    return Router(Vocabulary(tokenizer, tokenizer.vocab_size))


def _copy(source: Future[Compiled], target: Future[Compiled]) -> None:
    if (error := source.exception()) is not None:
        target.set_exception(error)
    else:
        target.set_result(source.result())
