"""The messages between a client and the hook. They are strings, which any route can carry."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from asyncsdk import errors
from asyncsdk.result import Stats
from asyncsdk.schemas.spec import Backend, BackendName, Plan, Rule, Spec

KEY = "asyncsdk"
"""The entry of a request's `extra_args` that holds its `Guidance`."""
UTILITY = "asyncsdk_ask"
"""The core's method through which the hook takes questions."""
PROPOSER = "asyncsdk.decoding.hook.drafting.NoProposer"
"""Named as vLLM's source of drafts, it tells the hook to write them."""

TRIAL = Spec("regex", "(?#asyncsdk)[7]")
"""The constraint of the request that shows whether the hook works. No figure counts it."""
TRIAL_TEXT = "7"

_REPORT_PREFIX = "asyncsdk:"
_ERRORS = {
    kind.__name__: kind for kind in (errors.SchemaError, errors.OverloadedError, errors.EngineError)
}


@dataclass(frozen=True)
class Guidance:
    """What a request asks of the hook."""

    spec: Spec
    backend: Backend = "auto"
    while_compiling: BackendName | None = None
    close: bool = False
    thinking: dict[str, Any] | None = None
    """If the answer follows some thinking: the chat template's arguments, for the parser."""

    def encode(self) -> str:
        return json.dumps(vars(self), default=str)

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"spec": Spec(*fields["spec"])})


@dataclass(frozen=True)
class Report:
    """The hook's answer to `prepare`, and its last word on a request, sent as the stop reason."""

    backend: str | None = None
    unenforced: tuple[Rule, ...] = ()
    closed_early: bool = False
    error: dict[str, Any] | None = None

    @classmethod
    def of_failure(cls, error: BaseException) -> Self:
        kind = type(error).__name__ if type(error) in _ERRORS.values() else "EngineError"
        details = vars(error) if isinstance(error, errors.SchemaError) else {}
        return cls(error={"kind": kind, "message": str(error), "details": details})

    def encode(self) -> str:
        return _REPORT_PREFIX + json.dumps(vars(self))

    @classmethod
    def decode(cls, text: str) -> Self:
        fields = json.loads(text.removeprefix(_REPORT_PREFIX))
        return cls(**fields | {"unenforced": tuple(Rule(*it) for it in fields["unenforced"])})

    @classmethod
    def from_stop_reason(cls, reason: object) -> Self:
        ours = isinstance(reason, str) and reason.startswith(_REPORT_PREFIX + "{")
        return cls.decode(str(reason)) if ours else cls()

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise _ERRORS[self.error["kind"]](self.error["message"], **self.error["details"])

    def plan(self) -> Plan:
        self.raise_if_failed()
        return Plan(str(self.backend), self.unenforced)


def encode_stats(stats: Stats) -> str:
    return json.dumps(asdict(stats))


def decode_stats(text: str) -> Stats:
    return Stats(**json.loads(text))
