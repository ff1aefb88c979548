"""Finds missing synchronization in an application, from a trace of its calls."""
