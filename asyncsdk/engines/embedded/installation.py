from asyncsdk.engines.embedded.settings import cpu_flags as cpu_flags  # MOVED
from asyncsdk.support.vllm_versions import is_cpu_build as is_cpu_build  # MOVED
from asyncsdk.support.vllm_versions import require_vllm as require_vllm  # MOVED
