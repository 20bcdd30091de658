"""Users' own code in a run: `ops/` has `opspec.define_op`, and `kernels/` `opspec.define_kernel`.

Under pytest or a command that code runs in a worker process, so that a crash costs one case.
"""
