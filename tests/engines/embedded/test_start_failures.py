from asyncsdk.engines.embedded.engine import _start_failure_message

MISSING = ImportError("The processor requires the Torchvision library")


def test_a_hidden_torchvision_comes_with_the_command_that_replaces_it(monkeypatch):
    assert "pip install" not in _start_failure_message("a/model", MISSING, None)
    monkeypatch.setenv("ASYNCSDK_HIDDEN_MODULES", "torchvision")
    assert "--no-deps torchvision==0." in _start_failure_message("a/model", MISSING, None)
