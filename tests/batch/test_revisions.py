import pytest

from asyncsdk.testing import ScriptedEngine
from tests.batch.released_runs import ReleasedRun


@pytest.mark.parametrize("name", ["revision", "tokenizer_revision", "code_revision"])
async def test_another_revision_computes_rows_again(name, tmp_path):
    restored = []
    for revision in (None, "v1", "v2", "v1", None):
        run = ReleasedRun(["x"], ["x"], engine_args={"model": "some/model", name: revision})
        (outcome,) = await run.outcomes(ScriptedEngine("x"), tmp_path / "run")
        restored.append(outcome.restored)
    assert restored == [False, False, False, True, True]
