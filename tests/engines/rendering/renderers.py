"""vLLM's real renderer over real tokenizers, with no engine behind it."""

from dataclasses import replace

from asyncsdk.calls.prompt import check_prompt, compose_prompt, with_feedback
from asyncsdk.engines.rendering.prompts import Prompts
from asyncsdk.engines.rules import template_arguments
from asyncsdk.engines.vllm_api import renderer_for
from asyncsdk.types import Request
from tests.models import SMALL


class Rendering:
    """Takes a prompt as far as the embedded engine does before it generates."""

    def __init__(self, model=SMALL, context=2048, **arguments):
        self.renderer = renderer_for({"model": model, "max_model_len": context, **arguments})
        self.tokenizer = self.renderer.get_tokenizer()
        self._context = context
        self._prompts = Prompts(self.renderer)

    async def ids(self, prompt, *, template=None, failure=None, shown=None, tools=None, **options):
        checked = check_prompt(prompt, options, self._context)
        composed = compose_prompt(checked, options, shown, ())
        request = Request.new(
            with_feedback(composed, failure) if failure else composed, None, options
        )
        arguments = {"chat_template": template, **template_arguments(options)}
        rendered = await self._prompts.render(replace(request, tools=tools), arguments)
        return rendered["prompt_token_ids"]

    async def format(self, template=None):
        return await self._prompts.format({"chat_template": template})

    async def text(self, prompt, **options):
        return self.tokenizer.decode(await self.ids(prompt, **options))

    async def count(self, token, prompt, **options):
        return (await self.ids(prompt, **options)).count(self.tokenizer.get_vocab()[token])
