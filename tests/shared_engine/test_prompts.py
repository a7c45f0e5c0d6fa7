from tests.server.prompt_conformance import PromptConformance


class TestPrompts(PromptConformance):
    pass
