SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOOL_USER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
THINKER = "HuggingFaceTB/SmolLM3-3B"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
GRANITE_3 = "ibm-granite/granite-3.3-2b-instruct"

BACKENDS = ("llguidance", "xgrammar", "outlines", "lm-format-enforcer")

LANGUAGES = r"(Python|Java|C|C\+\+|C#|JavaScript|PHP|Swift|Go|Ruby|TypeScript|Kotlin|Rust)"

ARITHMETIC_LARK = """
?start: sum
?sum: product | sum "+" product -> add | sum "-" product -> subtract
?product: atom | product "*" atom | product "/" atom
?atom: NUMBER | "-" atom | "(" sum ")"
%import common.NUMBER
"""

ARITHMETIC_GBNF = """
root    ::= sum
sum     ::= product (("+" | "-") product)*
product ::= atom (("*" | "/") atom)*   # binds tighter
atom    ::= number | "-" atom | "(" sum ")"
number  ::= [0-9]+ ("." [0-9]+)?
"""
