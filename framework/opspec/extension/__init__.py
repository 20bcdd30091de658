"""Users' own code in a run: their ops, their kernels and their compilers.

Under pytest or a command that code runs in a worker process, so that a crash costs one case.
"""
