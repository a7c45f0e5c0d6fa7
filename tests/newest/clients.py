from asyncsdk import Client
from tests.models import SMALL

EXECUTOR = "tests.newest.weightless.WeightlessExecutor"


def weightless_client(**arguments):
    return Client(
        SMALL,
        distributed_executor_backend=EXECUTOR,
        max_model_len=1024,
        enforce_eager=True,
        **arguments,
    )
