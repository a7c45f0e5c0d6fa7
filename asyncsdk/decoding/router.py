"""Picks each request's backend from its constraint alone, and compiles the constraint."""

import json
import pkgutil
import threading
from collections import defaultdict
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from asyncsdk.decoding.backends.base import Compiled, Compiler
from asyncsdk.decoding.cache import CompileCache
from asyncsdk.decoding.tag_tokens import with_tag_tokens
from asyncsdk.decoding.tool_calls import calls_or_answer, calls_program
from asyncsdk.decoding.vocabulary import Vocabulary
from asyncsdk.errors import SchemaError
from asyncsdk.formats.tool_calls import ToolCallRules
from asyncsdk.protocol.hook import Guidance
from asyncsdk.support.fingerprints import short_digest
from asyncsdk.support.threads import settle, take_turns
from asyncsdk.types import Backend, BackendName, MaskOptions, Spec

_COMPILERS: dict[BackendName, str] = {
    "llguidance": "llguidance:LlguidanceCompiler",
    "xgrammar": "xgrammar:XgrammarCompiler",
    "outlines": "outlines:OutlinesCompiler",
    "lm-format-enforcer": "enforcer:EnforcerCompiler",
}
_QUOTING_ENTRIES = 8  # Enough for retries and samples. Nothing else repeats a source.
_CALLING_ENTRIES = 64
_POLL_SECONDS = 0.02


def import_compiler(name: BackendName) -> type[Compiler]:
    """Import a backend's compiler. Raises `ImportError` if its library is not installed."""
    location = f"asyncsdk.decoding.backends.{_COMPILERS[name]}"
    compiler: type[Compiler] = pkgutil.resolve_name(location)
    return compiler


class Router:
    """Owns the compilers and the compile cache of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.cache = CompileCache()
        # Kept apart, so that a stream of new sources does not push the constraints out.
        self._quoting = CompileCache(entries=_QUOTING_ENTRIES)
        # Its compiles wait for those of the other two, so they cannot share a queue with them.
        self._calling = CompileCache(entries=_CALLING_ENTRIES)
        self._auto_order: tuple[BackendName, ...] = (
            ("llguidance", "xgrammar") if vocabulary.tokenizer else ("xgrammar",)
        )
        self._compilers: dict[BackendName, Compiler] = {}
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def route(self, guidance: Guidance, salt: str | None = None) -> Future[Compiled]:
        """Compile a request's constraint in the background.

        If the wanted backend has no result yet, the `while_compiling` backend serves this request
        instead, unless either of them refuses the constraint.

        A constraint that holds a user's text is cached under the `salt` too, or the time that it
        takes would show whether someone else has sent that text.

        Cancelling the future gives up the compiles that nothing else awaits.
        """
        backend = guidance.options.get("backend") or "auto"
        while_compiling = guidance.options.get("while_compiling")
        # What does not change the compiled form must stay out of the caches' keys.
        options = MaskOptions(backend=backend, while_compiling=while_compiling)
        guidance = replace(guidance, options=options, framing=None)
        rules, source = guidance.tool_calls, guidance.source
        if rules is not None:
            owner = salt if source or rules.source else None
            compile_calls = partial(self._with_calls, guidance, rules, owner)
            return self._calling.get(_key(guidance, owner), "tools", compile_calls)
        if source is not None:
            compile_quotes = partial(self._with_quotes, guidance, source)
            return self._quoting.get(_key(guidance, salt), "quotes", compile_quotes)
        assert guidance.spec is not None
        wanted = self._lookup(guidance.spec, backend)
        if while_compiling is None or wanted.done():
            return wanted
        substitute = self._lookup(guidance.spec, while_compiling)
        chosen: Future[Compiled] = Future()

        def choose(_: object) -> None:
            if not chosen.cancelled():
                refused = wanted.done() and wanted.exception()
                serving = wanted if substitute.exception() or refused else substitute
                serving.add_done_callback(lambda done: _copy_outcome(done, chosen))

        def give_up(_: object) -> None:
            if chosen.cancelled():
                substitute.cancel()
                wanted.cancel()

        chosen.add_done_callback(give_up)
        substitute.add_done_callback(choose)
        return chosen

    def _with_quotes(self, guidance: Guidance, source: str) -> Compiled:
        """Wait for the cached constraint, and then hold its quotes to the source."""
        compiled = self._awaited(replace(guidance, source=None))
        return self._compiler(compiled.backend).quoting(compiled, source)

    def _with_calls(self, guidance: Guidance, rules: ToolCallRules, salt: str | None) -> Compiled:
        """Join the cached constraints of the tools' arguments, and that of the answer."""
        arguments = {}
        for name, schema in rules.schemas.items():
            spec = Spec("json", json.dumps(schema, separators=(",", ":")))
            try:
                own = Guidance(spec, {"backend": "llguidance"}, source=rules.source)
                arguments[name] = self._awaited(own, salt).program
            except SchemaError as error:
                raise SchemaError(f"In the tool {name!r}: {error}", **vars(error)) from None
        calls = self._compiler("llguidance").compile_program(calls_program(rules, arguments))
        if guidance.spec is not None:
            answer = self._awaited(replace(guidance, tool_calls=None), salt)
            calls = calls_or_answer(calls, answer, self.vocabulary)
        return with_tag_tokens(calls, rules.tokens, self.vocabulary) if arguments else calls

    def _awaited(self, guidance: Guidance, salt: str | None = None) -> Compiled:
        future = self.route(guidance, salt)
        try:
            while not wait([future], _POLL_SECONDS).done:
                take_turns()
        finally:
            future.cancel()
        return future.result()

    def _lookup(self, spec: Spec, backend: Backend) -> Future[Compiled]:
        candidates = self._auto_order if backend == "auto" else (backend,)
        key = (candidates, spec.kind, short_digest(spec.source))
        return self.cache.get(key, candidates[0], lambda: self._compile(spec, candidates))

    def _compile(self, spec: Spec, candidates: tuple[BackendName, ...]) -> Compiled:
        """Use the first backend that accepts the constraint, or raise the first one's error."""
        first, *others = candidates
        try:
            return self._compiler(first).compile(spec)
        except SchemaError as refusal:
            # An error with no backend means an invalid constraint, which all would refuse.
            if not others or refusal.backend is None:
                raise
            try:
                return self._compile(spec, tuple(others))
            except Exception:
                raise refusal from None

    def _compiler(self, name: BackendName) -> Compiler:
        """Return a backend's compiler. It indexes the vocabulary, so it is built on first use."""
        with self._locks[name]:
            if name not in self._compilers:
                self._compilers[name] = import_compiler(name)(self.vocabulary)
            return self._compilers[name]


def _key(guidance: Guidance, owner: str | None) -> tuple[bytes, str | None]:
    return short_digest(guidance.encode()), owner


def _copy_outcome(done: Future[Compiled], target: Future[Compiled]) -> None:
    if not done.cancelled():
        settle(target, done.exception() or done.result())
