"""A reasoning parser for the small model, which has no markers of its own to think between."""

from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.deepseek_r1_reasoning_parser import DeepSeekR1ReasoningParser


class Thinker(DeepSeekR1ReasoningParser):
    start_token, end_token = "^^", "~~~~"


ReasoningParserManager.register_module("thinker", module=Thinker)
