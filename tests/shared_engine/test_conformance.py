from tests.server.conformance import Conformance


class TestEmbedded(Conformance):
    """The suite that the servers in `tests/server` pass too."""
