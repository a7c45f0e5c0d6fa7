"""The answers that people give, and what `batch`, `eval` and `tune` make of them.

`labels` reads a table of answered rows, and `cells` each value as a person typed it. An output of
`batch` carries `stamps`, by which the next run finds a person's `corrections`. `loop` keeps those,
learns from them, and marks the rows that still need reading.
"""
