"""Connects our drafts to vLLM's speculative decoding, in place of a draft model.

`writer` produces the drafts in the scheduler, which is enough for vLLM's V1 model runner. The V2
runner must be made to verify them: `v2_runner` does that, and `v2_config` names it to vLLM.
"""
