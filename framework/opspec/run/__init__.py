"""Takes cases to their outcomes on targets.

A `Runner` is given `Job`s, each a case with its targets, and hands them to lanes: threads or forked
processes that work on one case at a time. A lane follows the `Pipeline`. That builds each case's
program into a `PreparedCase`, and compiles a batch of those together. Then a `TargetRun` for each
target calls the executable, once for each `DataSetCheck`, and gives an `Outcome`.
"""
