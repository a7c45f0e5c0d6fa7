"""vLLM's OpenAI-compatible server, with our hook in it. Importing the package loads no vLLM."""
