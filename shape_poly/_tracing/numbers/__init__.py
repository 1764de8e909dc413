"""Lets other people's code compute with symbolic sizes as it does with Python's numbers."""
