"""Ops on images and other arrays with spatial axes."""
