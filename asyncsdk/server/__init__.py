"""vLLM's OpenAI-compatible server, with our hook in it. Importing the package loads no vLLM."""

from asyncsdk.engines.embedded import companions

companions.hide_broken()  # Before this package's modules import vLLM.
