"""What each family of models is trained to write, stated apart from the code that finds it."""

import json
from dataclasses import dataclass, replace

from tests.formats import checkpoints
from tests.formats.checkpoints import trl_template
from tests.models import GRANITE, GRANITE_3, THINKER

ONE = [("price", {"item": "a <desk>"})]
TWO = [*ONE, ("order", {"count": 2, "gift": True, "tags": ["x"], "to": "007"})]
_JSON = [json.dumps(arguments) for _, arguments in TWO]
_OBJECTS = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in TWO]
_PYTHON = ['price(item="a <desk>")', "order(count=2, gift=True, tags=['x'], to=\"007\")"]


def _each(pattern, between="", around="{}", parts=None):
    """Return the text of one call, and of two."""
    parts = parts or [(name, text) for (name, _), text in zip(TWO, _JSON, strict=True)]
    calls = [pattern.format(*([part] if isinstance(part, str) else part)) for part in parts]
    return around.format(calls[0]), around.format(between.join(calls))


def _tagged(member):
    def written(value):
        return value if isinstance(value, str) else json.dumps(value)

    return [
        (name, "".join(member.format(key, written(value)) for key, value in arguments.items()))
        for name, arguments in TWO
    ]


HERMES = _each("<tool_call>\n{}\n</tool_call>", "\n", parts=_OBJECTS)
QWEN_XML = _each(
    "<tool_call>\n<function={}>\n{}</function>\n</tool_call>",
    "\n",
    parts=_tagged("<parameter={}>\n{}\n</parameter>\n"),
)
GLM_45 = _each(
    "<tool_call>{}\n{}</tool_call>",
    "\n",
    parts=_tagged("<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>\n"),
)
GLM_47 = _each(
    "<tool_call>{}{}</tool_call>", parts=_tagged("<arg_key>{}</arg_key><arg_value>{}</arg_value>")
)
GEMMA = _each(
    "<|tool_call>call:{}<tool_call|>",
    parts=[
        'price{item:<|"|>a <desk><|"|>}',
        'order{count:2,gift:true,tags:[<|"|>x<|"|>],to:<|"|>007<|"|>}',
    ],
)
_DEEPSEEK_CALLS = "<｜tool▁calls▁begin｜>{}<｜tool▁calls▁end｜>"
DEEPSEEK = _each(
    "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}\n```json\n{}\n```<｜tool▁call▁end｜>",
    "\n",
    _DEEPSEEK_CALLS,
)
DEEPSEEK_31 = _each(
    "<｜tool▁call▁begin｜>{}<｜tool▁sep｜>{}<｜tool▁call▁end｜>", "", _DEEPSEEK_CALLS
)
LLAMA = (f'{{"name": "price", "parameters": {_JSON[0]}}}', None)
HARMONY = (f"<|channel|>commentary to=functions.price <|constrain|>json<|message|>{_JSON[0]}", None)


def listed(around):
    return _each("{}", ", ", around, _OBJECTS)


FALLBACK = listed("<tool_call>[{}]</tool_call>")
THINK = "<think>\n{}\n</think>\n\n"
TIGHT_THINK = "<think>{}</think>"

# No package ships Llama 4's template. This stand-in writes what vLLM's `llama4_pythonic` reads.
LLAMA_4_STAND_IN = (
    "{{ bos_token }}{% if tools %}<|header_start|>system<|header_end|>\n\n"
    "{{ tools | tojson }}<|eot|>{% endif %}{% for m in messages %}"
    "<|header_start|>{{ m.role }}<|header_end|>\n\n{{ m.content or '' }}"
    "{% if m.tool_calls %}[{% for c in m.tool_calls %}{{ c.function.name }}("
    "{% for k, v in c.function.arguments.items() %}{{ k }}={{ v | tojson }}"
    "{{ '' if loop.last else ', ' }}{% endfor %}){{ '' if loop.last else ', ' }}{% endfor %}]"
    "{% endif %}<|eot|>{% endfor %}"
    "{% if add_generation_prompt %}<|header_start|>assistant<|header_end|>\n\n{% endif %}"
)


@dataclass(frozen=True)
class Family:
    """`template` is a name in `trl`, a hub id, a file of `mistral-common`, or a stand-in's text.

    `parser` is vLLM's for its calls, and `stops` are the tokens that end its turns.
    """

    template: str
    stops: tuple[str, ...] = ("<|im_end|>",)
    calls: tuple[str, str | None] = HERMES
    parser: str | None = "hermes"
    thought: str | None = None
    thinks_unasked: bool = True
    lead: str = ""
    answer_after_thought: str = "{}"
    more_tokens: str = ""
    plain_text: tuple[str, ...] = ()

    @property
    def is_mistrals_own(self):
        return self.template.startswith(("tekken", "mistral_instruct", "tokenizer.model"))

    def save(self, folder):
        """Save all but the weights, and return the arguments that load it."""
        if self.is_mistrals_own:
            checkpoints.save_mistral_tokenizer(folder, self.template)
            # vLLM chooses this by itself for weights in Mistral's layout, which these are not in.
            return {"model": str(folder), "tokenizer_mode": "mistral"}
        options = {"more_tokens": self.more_tokens, "plain_text": self.plain_text}
        checkpoints.save_tokenizer(folder, self._source(), self.stops, **options)
        return {"model": str(folder)}

    def _source(self):
        if "{" in self.template:
            return self.template
        if "/" not in self.template:
            return trl_template(self.template)
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self.template).chat_template


_THINK_TOKENS = "<think> </think>"
_QWEN_3 = Family("qwen3", thought=THINK)
_LLAMA = Family("llama3_1", ("<|eot_id|>", "<|eom_id|>"), LLAMA, "llama3_json")
_GLM = Family("glm4_7", ("<|user|>", "<|observation|>"), GLM_47, "glm47", TIGHT_THINK)
_DEEPSEEK = Family("deepseekv3", ("<｜end▁of▁sentence｜>",), DEEPSEEK, "deepseek_v3", THINK)
_MISTRAL = Family("tekken_240911.json", ("</s>",), listed("[TOOL_CALLS][{}]"), None)
_GRANITE = Family(GRANITE, ("<|end_of_text|>",), parser="granite4", more_tokens=_THINK_TOKENS)

FAMILIES = {
    "Qwen2.5": Family("qwen2_5"),
    "Qwen3": _QWEN_3,
    "Qwen3-Instruct-2507": Family("qwen3_instruct_2507", more_tokens=_THINK_TOKENS),
    "Qwen3-Thinking": replace(_QWEN_3, template="qwen3_thinking_2507"),
    "Qwen3-Coder": Family("qwen3_coder", calls=QWEN_XML, parser="qwen3_coder"),
    "Qwen3.5": Family(
        "qwen3_5_nothink", calls=QWEN_XML, parser="qwen3_coder", thought=THINK, thinks_unasked=False
    ),
    "Qwen3.6": Family("qwen3_6", calls=QWEN_XML, parser="qwen3_coder", thought=THINK),
    "Llama-3.1": replace(_LLAMA, calls=(f"<|python_tag|>{LLAMA[0]}", None)),
    "Llama-3.2": replace(_LLAMA, template="llama3_2", more_tokens="<|python_tag|>"),
    "Llama-4-stand-in": Family(
        LLAMA_4_STAND_IN, ("<|eot|>",), _each("{}", ", ", "[{}]", _PYTHON), "llama4_pythonic"
    ),
    "Gemma-3": Family("gemma3", ("<end_of_turn>",), FALLBACK, None),
    "Gemma-4": Family(
        "gemma4_v10",
        ("<turn|>", "<|tool_response>"),
        GEMMA,
        "gemma4",
        "<|channel>thought\n{}\n<channel|>",
        thinks_unasked=False,
    ),
    "Mistral-Tekken": _MISTRAL,
    "Mistral-SentencePiece": replace(
        _MISTRAL,
        template="mistral_instruct_tokenizer_240323.model.v3",
        calls=listed("[TOOL_CALLS] [{}]"),
        lead=" ",
    ),
    "Mixtral": Family(
        "mistral",
        ("</s>",),
        listed(" <tool_call>[{}]</tool_call>"),
        None,
        lead=" ",
        plain_text=("[INST]", "[/INST]"),
    ),
    "Mistral-Medium-3.5": replace(
        _MISTRAL,
        template="mistral_medium_3_5",
        calls=_each("[TOOL_CALLS]{}[ARGS]{}"),
        thought="[THINK]{}[/THINK]",
        thinks_unasked=False,
    ),
    "gpt-oss": Family(
        "gptoss",
        ("<|return|>", "<|call|>"),
        HARMONY,
        None,
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        lead="<|channel|>final<|message|>",
        answer_after_thought="<|channel|>final<|message|>{}",
        more_tokens="<|constrain|>",
    ),
    "GLM-4.5": replace(_GLM, template="glm4moe", calls=GLM_45, thought="\n<think>{}</think>\n"),
    "GLM-4.7": _GLM,
    "GLM-5.3": replace(_GLM, template="glm5_3"),
    "DeepSeek-R1": _DEEPSEEK,
    "DeepSeek-R1-0528": replace(_DEEPSEEK, template="deepseekv3_v2", more_tokens=_THINK_TOKENS),
    "DeepSeek-V3": replace(_DEEPSEEK, template="deepseekv3_v3", thought=None),
    "DeepSeek-V3.1": replace(
        _DEEPSEEK,
        template="deepseekv3_v5",
        calls=DEEPSEEK_31,
        parser="deepseek_v31",
        thought=TIGHT_THINK,
        thinks_unasked=False,
    ),
    "Phi-4": Family("phi4", calls=FALLBACK, parser=None),
    "Phi-4-mini": Family(
        "phi4_mini",
        ("<|end|>",),
        listed("<|tool_call|>[{}]<|/tool_call|>"),
        None,
        more_tokens="<|user|> <|system|> <|tool_call|> <|/tool_call|>",
    ),
    "Granite-3.3": Family(
        GRANITE_3,
        ("<|end_of_text|>",),
        listed("<|tool_call|>[{}]"),
        "granite",
        TIGHT_THINK,
        thinks_unasked=False,
        answer_after_thought="<response>{}</response>",
        plain_text=("<think>", "</think>"),
    ),
    "Granite-4": _GRANITE,
    "OLMo-3": Family(
        "olmo3_instruct",
        ("<|endoftext|>", "<|im_end|>"),
        _each("{}", "\n", "<function_calls>{}</function_calls>", _PYTHON),
        "olmo3",
    ),
    "OLMo-3-Think": Family(
        "olmo3_think",
        ("<|endoftext|>", "<|im_end|>"),
        FALLBACK,
        None,
        THINK,
        plain_text=("<think>", "</think>"),
    ),
    "SmolLM2": Family("smollm2", calls=FALLBACK, parser=None),
    "SmolLM3": Family(THINKER, thought="<think>\n{}\n</think>\n"),
}
