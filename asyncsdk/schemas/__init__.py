"""What the caller wants from an output, and how to enforce and check that. No I/O.

There are two entry points:

- `constraint.resolve` turns a `schema=` argument into a `Constraint`: a `Spec` for the engine, a
  description for the model (`schema_prompt`), and a function that validates the output.
- `programs.program_for` turns a `Spec` into a `Program`, the text that one backend compiles. It
  also lists the rules that the backend will not enforce. Validation checks every rule either way.

Five packages do the work. Each imports only those listed before it.

- `regex`: matches patterns under a time limit, and restates them for the backends.
- `json`: checks a JSON Schema, rewrites it into shapes, and lowers those for a backend.
- `grammar`: loads Lark and GBNF grammars, and restates them for the backends.
- `validate`: turns a finished output into its value, or says why it is not valid.
- `partial`: reads JSON while it is being written.

`answers` goes the other way, from a value to the text that a model would write for it. `source`
finds quotes in a text. `limits` bounds the size and time of all this work.

The packages are slow to import. So `base`, `constraint`, `forms`, `limits` and `values`, which
`import asyncsdk` or the test kit loads, do not import them until first use.
"""
