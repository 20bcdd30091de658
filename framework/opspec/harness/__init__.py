"""Calls a user's kernel so that a memory fault or a stale result shows.

`opspec.check` and `opspec.define_kernel` both call through `calls.call_guarded`.
"""
