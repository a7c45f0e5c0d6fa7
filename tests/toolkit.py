"""Tools, and chat templates that differ in what they know of tools and thinking."""

from pydantic import BaseModel

PRICES = {"lamp": 12.0, "desk": 80.0}


class Total(BaseModel):
    total: float


def price(item: str) -> float:
    """Look up the price of one item.

    Args:
        item: The item's name, such as "chair".
    """
    return PRICES.get(item.lower().removesuffix("s"), 0.0)


async def multiply(a: float, b: float) -> float:
    """Multiply two numbers."""
    return a * b


_TURN = "<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
_END = "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
_LISTED = "{% if tools %}<|im_start|>system\nUse these: {{ tools | tojson }}<|im_end|>\n{% endif %}"


def writing_calls(each_call, between=""):
    """A template that shows tools, and writes each earlier call `c` as given."""
    calls = (
        "{% for call in m.tool_calls or [] %}{% set c = call.function %}"
        f"{{{{ '' if loop.first else {between!r} }}}}{each_call}{{% endfor %}}"
    )
    return f"{_LISTED}{{% for m in messages %}}{_TURN}{calls}{_END}"


TAGGED = writing_calls(
    '<call>\n{"name": "{{ c.name }}", "arguments": {{ c.arguments | tojson }}}\n</call>', "\n"
)
UNTAGGED_SINGLE = writing_calls(
    "{% if not loop.first %}{{ raise_exception('One call at a time.') }}{% endif %}"
    '{"name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}'
)
NOT_JSON = writing_calls("{{ c.name }}({% for k in c.arguments %}{{ k }}=..{% endfor %})")
WITH_SPECIAL_TOKEN = writing_calls("<jupyter_code>{{ c.name }}:{{ c.arguments | tojson }}")

DEFAULT_SYSTEM = "Reason between <think> and </think>, and then answer."
# Like SmolLM3's: its default system text spells the closing marker, it cuts "/think" out of a
# system message, it describes tools but writes no calls, and it never opens the thinking itself.
REASONER = (
    "<|im_start|>system\n"
    "{% if messages[0].role == 'system' %}{{ messages[0].content.replace('/think', '') }}"
    f"{{% else %}}{DEFAULT_SYSTEM}{{% endif %}}"
    "{% if tools %} Write each call in <tool_call> tags: {{ tools | tojson }}{% endif %}"
    "<|im_end|>\n{% for m in messages if m.role != 'system' %}"
    + _TURN
    + _END
    + "{% if add_generation_prompt and enable_thinking is false %}<think></think>{% endif %}"
)
