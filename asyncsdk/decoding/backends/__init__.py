"""Adapters for the libraries that turn a constraint into token masks.

`base` defines the two interfaces: a `Compiler` for each tokenizer, and a `Matcher` for each
request. Every other module implements them for one library. The router imports a module
when its backend is first needed.
"""
