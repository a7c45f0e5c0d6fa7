"""A real Jupyter kernel, driven one cell at a time as a front end does."""

from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel

CELL_SECONDS = 600


class Kernel:
    def __init__(self, manager, connection):
        self._manager, self._connection = manager, connection

    def run(self, code, *, cell_id=None, interrupt_on=None):
        """Return a cell's outputs. It must succeed, unless an output's text gets it interrupted."""
        request = self._connection.session.msg(
            "execute_request",
            {"code": code, "silent": False, "stop_on_error": False},
            metadata={"cellId": cell_id} if cell_id else {},
        )
        self._connection.shell_channel.send(request)
        outputs, interrupted = [], False
        while True:
            message = self._connection.get_iopub_msg(timeout=CELL_SECONDS)
            content = message["content"]
            if message["parent_header"].get("msg_id") != request["header"]["msg_id"]:
                continue
            if content.get("execution_state") == "idle":
                assert interrupted or not interrupt_on, outputs
                return outputs
            assert interrupted or "traceback" not in content, "\n".join(content["traceback"])
            if content.keys() & {"data", "text", "traceback"}:
                outputs.append(content.get("data", content))
                if interrupt_on and not interrupted and interrupt_on in str(content):
                    self._manager.interrupt_kernel()
                    interrupted = True

    def value(self, expression):
        return self.run(expression)[-1]["text/plain"]


@contextmanager
def started_kernel():
    manager, connection = start_new_kernel(startup_timeout=CELL_SECONDS)
    try:
        yield Kernel(manager, connection)
    finally:
        connection.stop_channels()
        manager.shutdown_kernel(now=True)
