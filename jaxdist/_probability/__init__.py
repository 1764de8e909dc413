"""Distributions over classes.

An op with primitives has a folder, and any other has a file. They all rest on `rows/`, and
`categorical.py` is the class that offers most of them as methods.
"""
