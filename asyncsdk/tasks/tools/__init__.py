"""`step` and `run`: a model that has tools.

`conversation.py` takes the turns, with one `Call` for each. `definitions.py` and `docstrings.py`
describe the tools, `running.py` runs them, and `relay.py` lets a `Stream` read a whole run.
"""
