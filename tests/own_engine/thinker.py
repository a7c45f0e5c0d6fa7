"""The small model is no reasoning model, so its tokenizer is given the markers of one."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

from tests.models import SMALL

MARKERS = {"<issue_start>": "<think>", "<issue_closed>": "</think>"}
END_OF_THINKING = 10


def thinking_tokenizer(folder, template=None):
    shutil.copy(hf_hub_download(SMALL, "config.json"), folder)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = Path(hf_hub_download(SMALL, name)).read_text(encoding="utf-8")
        for unused, marker in MARKERS.items():
            text = text.replace(unused, marker)
        (folder / name).write_text(text, encoding="utf-8")
    if template:
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return str(folder)
