"""Stands in for a family's weights: the model follows a script for as long as the mask lets it."""

import re
from types import SimpleNamespace

import numpy as np
from vllm.v1.sample.logits_processor import AdapterLogitsProcessor

from asyncsdk import Client
from asyncsdk.decoding.guide import Guide
from asyncsdk.decoding.preamble import Preamble
from asyncsdk.decoding.router import Router
from asyncsdk.decoding.tokenizers import read_tokenizer
from asyncsdk.decoding.vocabulary import unpack
from asyncsdk.engines import vllm_api
from asyncsdk.engines.args import EngineArgs
from asyncsdk.engines.base import Engine
from asyncsdk.engines.embedded.frontend import Frontend
from asyncsdk.formats.tokens import Tokens
from asyncsdk.protocol import hook
from asyncsdk.types import Stats
from tests.formats.checkpoints import CONTEXT

SPELLED = "\u2060"
"""In a script, this splits a control token's name, so that it is written as plain text."""


def script_tokens(tokenizer, text):
    """Tokenize a text as a model would write it in the middle of a prompt."""
    tokens = Tokens(tokenizer)
    names = "|".join(map(re.escape, tokens.ids))
    before, ids = tokens.encode("\n\n."), []
    for part in re.split(f"({names})|{SPELLED}", text):
        if part in tokens.ids:
            ids.append(tokens.ids[part])
        elif part:
            own = tokens.encode(part)
            ids += own if tokens.text(own) == part else tokens.encode(f"\n\n.{part}")[len(before) :]
    assert tokens.text(ids) == text.replace(SPELLED, "")
    return ids


def wanted_token(script, written):
    """Skip what the mask has forced in between, such as the end of a thought."""
    at = 0
    for token in written:
        if token in script[at:]:
            at = script.index(token, at) + 1
    return script[min(at, len(script) - 1)]


class Scripted(AdapterLogitsProcessor):
    """For a real engine. A request's script is in its `extra_args`."""

    def is_argmax_invariant(self):
        return False

    def new_req_logits_processor(self, params):
        script = (params.extra_args or {}).get("script")

        def favour_script(written, logits):
            logits[wanted_token(script, written)] += 1000
            return logits

        return favour_script if script else None


class MaskedEngine(Engine):
    """The real renderer, masks and reader, with no engine core behind them."""

    def __init__(self, arguments, reasoning_parser=None):
        self.model, self.context_length = arguments["model"], CONTEXT
        self.core = _Core(vllm_api.renderer_for(arguments))
        self.frontend = Frontend(
            self.core, EngineArgs(self.model, reasoning_parser=reasoning_parser)
        )

    def client(self):
        return Client(self)

    async def start(self): ...

    async def aclose(self): ...

    async def prepare(self, spec, backend): ...

    async def stats(self):
        return Stats()

    def generate(self, request):
        return self.frontend.generate(request)

    async def render(self, request):
        return await self.frontend.render(request)


class _Core:
    max_model_len, speculates, scores_labels = CONTEXT, False, False

    def __init__(self, renderer):
        self.renderer, self.sampling_defaults, self.requests = renderer, {}, []
        config = renderer.model_config
        self._stops = config.hf_config.eos_token_id
        self._router = Router(read_tokenizer(renderer.get_tokenizer(), config.get_vocab_size()))

    async def generate(self, request_id, prompt, sampling, constraint, **_):
        self.requests.append(SimpleNamespace(prompt=prompt["prompt_token_ids"], **sampling))
        guide = constraint and self._guide(constraint, sampling["max_tokens"])
        written, reason = [], None
        while reason is None:
            token = wanted_token(sampling["extra_args"]["script"], written)
            if guide:
                mask = np.zeros(guide.vocabulary.mask_length, np.int32)
                guide.fill(mask)
                allowed = unpack(mask)
                token = token if allowed[token] else int(allowed.argmax())
                assert guide.allowed_prefix([token]) == [token], guide.failure
                guide.consume([token])
            written.append(token)
            is_full = len(written) == sampling["max_tokens"]
            reason = "stop" if token in self._stops else "length" if is_full else None
            completion = SimpleNamespace(
                token_ids=[token],
                text=""
                if reason == "stop"
                else self._router.vocabulary.decode([token]).decode(errors="replace"),
                logprobs=None,
                finish_reason=reason,
                stop_reason=guide.enforcement().encode() if guide and reason else None,
            )
            yield SimpleNamespace(outputs=[completion], finished=bool(reason), num_cached_tokens=0)

    def _guide(self, constraint, max_tokens):
        guidance = hook.Guidance.decode(constraint.extra_args[hook.KEY])
        compiled = self._router.route(guidance).result()
        vocabulary = self._router.vocabulary
        preamble = Preamble.of(guidance, compiled.vocabulary or vocabulary)
        return Guide(
            compiled,
            vocabulary,
            self._stops,
            options=guidance.options,
            max_tokens=max_tokens,
            preamble=preamble,
        )
