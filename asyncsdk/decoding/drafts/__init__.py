"""Predicts the next tokens. The model verifies each one, so a wrong prediction costs only time.

A `drafter.Drafter` builds one request's draft from the text that the constraint forces. Where the
constraint leaves a choice, `candidates` lists likely continuations, most of them copied from
`prompt_text`, and `acceptance` ranks them by how often the model has written such candidates.
"""
