"""How a model writes its turns: its thoughts, its tool calls and its control tokens.

`model.ModelFormat` is the one description of that. `finding` works it out from the tokenizer and
from what the chat template does with a few `samples`, so it needs no weights and imports no vLLM.

For each request, a `turn.Turn` applies the description to the prompt. The mask and the reader then
follow the same `framing` around the answer, and the same format of `tool_calls`. `history`
prepares earlier tool calls and results for the template.
"""
