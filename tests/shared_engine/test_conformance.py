from tests.server.conformance import Conformance
from tests.server.default_conformance import DefaultConformance


class TestEmbedded(Conformance):
    """The suite that the servers in `tests/server` pass too."""


class TestDefaults(DefaultConformance):
    """`asyncsdk serve` passes these too."""
