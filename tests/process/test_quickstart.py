import subprocess
import sys
from pathlib import Path

QUICKSTART = Path(__file__).parents[2] / "docs" / "examples" / "quickstart.py"


def test_quickstart_streams_and_then_extracts_the_right_invoice():
    run = subprocess.run([sys.executable, QUICKSTART], capture_output=True, text=True, check=True)
    *story, invoice = run.stdout.splitlines()
    assert any(story)
    assert invoice == "Invoice(number=2041, vendor='Harbor Books', total=86.5, currency='EUR')"
