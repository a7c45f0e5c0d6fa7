import json
import subprocess
import sys

import pytest

from tests.benchmarks.gpu_pace.subjects import VARIANTS

pytestmark = pytest.mark.newest


def test_the_simulation_gives_the_right_answers_in_every_variant(tmp_path):
    """It checks each answer itself. This one is long enough to be sent in several parts."""
    address = "Unit 14, Second Floor, 2281 Long Meadow Road, " * 3 + "Porto"
    slots = {"company": "Oak Foods", "date": "3 May 2026", "address": address, "total": "9.50"}
    for name in ("test", "pool"):
        row = {"text": "\n".join(slots.values()), "slots": slots}
        (tmp_path / f"receipts.{name}.jsonl").write_text(json.dumps(row))
    flags = ["--loads", "2", "--rounds", "1", "--step-ms", "0", "--contenders", "asyncsdk"]
    command = [sys.executable, "-m", "tests.benchmarks.gpu_pace", tmp_path, *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"| {variant} | 2 | asyncsdk |" in done.stdout for variant in VARIANTS)
