"""A template is refused or finds every column that it names, and a cell is never run as one."""

import io

from jinja2 import UndefinedError

from asyncsdk import ConfigError
from asyncsdk.cli.tables.table import read_json
from asyncsdk.cli.templates import Templates

SEEDS = [
    b"{{ " + b"[" * 400 + b"text" + b"]" * 400 + b" }}",
    b"{% for it in text %}" * 25 + b"{% endfor %}" * 25,
    b"{{ text | first_words(2) }} {{ row['File Name'] }}\0file_name[:2]",
    b"{% if next %}{{ next.text | last_words(1) }}{% endif %}{{ previous }}\0row.text ~ 1",
    b"{% for it in text.split() %}{% set a = it %}{{ a }}{% endfor %}{# c #}",
    b"{% macro m(a) %}{{ a }}{% endmacro %}{{ m(text) if text is string else [1, (2,)] }}",
]
WORDS = "{{ }} {% %} | if for in set endif endfor macro block row next previous text 1e999".split()

_TABLE = '{"text": "{{ 1234 + 1 }} b", "File Name": "x"}'


def check(data):
    prompt, _, group_by = data.decode(errors="ignore").partition("\0")
    if "*" in prompt + group_by:
        return  # The sandbox does not limit time or memory.
    table = read_json(io.StringIO(_TABLE), "table", _TABLE)
    try:
        templates = Templates(prompt, group_by or None).bound_to(table)
    except ConfigError:
        return
    (row,) = table
    try:
        text = templates.prompt(row, row, "before")
    except UndefinedError as error:
        missing = [
            name for name in templates.column_names if str(error) == f"{name!r} is undefined"
        ]
        text = ""
    except Exception:
        return  # The command reports it as the row's failure.
    else:
        missing = []
    assert not missing, prompt
    assert "1235" not in text or "123" in prompt, prompt
