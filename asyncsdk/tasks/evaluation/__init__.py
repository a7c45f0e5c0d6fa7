"""`Client.evaluate`: how right a model's answers are, and how far their probabilities hold.

`run` answers the labelled rows, and `comparison` judges each field of each answer against its
label. `report` adds the judgements up, and fits its `thresholds` for review.

`import asyncsdk` loads only the last two, since the others import the slow schema libraries.
"""
