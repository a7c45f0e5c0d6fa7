"""Predicts the next tokens. The model verifies each one, so a wrong prediction costs only time.

`drafter` builds one request's draft from the text that the constraint forces. Where the constraint
leaves a choice, `candidates` lists likely continuations, most of them copied from the prompt. The
drafter takes the one of the kind that the model has written most often.
"""
