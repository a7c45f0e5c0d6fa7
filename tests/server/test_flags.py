"""How flags and defaults combine. This loads vLLM, and starts no engine."""

import pytest

from asyncsdk import EngineArgs
from asyncsdk.engines import settings
from asyncsdk.server.command import serve

pytestmark = pytest.mark.server


def configured(*flags, base=None):
    from asyncsdk.server import launch

    return launch.configured(flags, base)


def test_model_name_alone_gets_the_embedded_defaults():
    from asyncsdk.engines.vllm_api import on_cpu

    args, variables = configured("some/model")
    expected = settings.vllm_arguments(EngineArgs("some/model"), on_cpu=on_cpu())
    differing = {name for name, value in expected.items() if getattr(args, name) != value}
    assert differing - {"seed"} == {"disable_log_stats"}
    assert (args.host, variables["VLLM_WORKER_MULTIPROC_METHOD"]) == ("127.0.0.1", "spawn")
    assert not args.enable_prompt_tokens_details  # `cached_tokens` would tell of others' prompts.


def test_flags_win_even_where_they_repeat_a_default_of_vllm(tmp_path):
    (config := tmp_path / "config.yaml").write_text("block-size: 64\nport: 8123\n")
    flags = ["--seed=0", "--no-enforce-eager", "--no-drafts", "--max-model-len=auto"]
    args, _ = configured("some/model", "--config", str(config), *flags)
    assert (args.seed, args.enforce_eager, args.speculative_config) == (0, False, None)
    assert (args.block_size, args.port, args.max_model_len) == (64, 8123, -1)


def test_model_that_spans_devices_is_passed_through_and_not_kept_to_loopback():
    base = EngineArgs("some/model", distributed_executor_backend="ray", tensor_parallel_size=4)
    args, variables = configured("--pipeline-parallel-size=2", base=base)
    sizes = (args.tensor_parallel_size, args.pipeline_parallel_size)
    assert (args.distributed_executor_backend, sizes) == ("ray", (4, 2))
    assert not {"VLLM_HOST_IP", "VLLM_ENABLE_V1_MULTIPROCESSING"} & variables.keys()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "Name a model"),
        (["m", "--scheduler-cls=other.Scheduler"], "is taken"),
        (["m", "--structured-outputs-config.backend=outlines"], "--guided-decoding-backend"),
        (["m", "--default-schema=absent.json"], "absent.json"),
        (["m", "--guided-decoding-backend=other"], "invalid choice"),
        (["m", "--grpc"], "gRPC"),
    ],
)
def test_bad_flags_end_with_a_message(capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        serve(flags)
    assert message in capsys.readouterr().err
