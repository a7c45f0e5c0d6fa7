"""`Client.extract`: lists the items in a document that is too long for one prompt.

`run` asks the model about each of the document's `pieces`, and merges what they list. If the
examples show that the model lists many false names, a `second_look` drops those.
"""
