"""Runs a jaxpr of symbolic sizes on padded buffers, so that the padding changes no result.

Each value lies in the corner of a buffer that is as large as its shape can get. The rest of the
buffer is *junk*, which may hold anything, NaN included.
"""
