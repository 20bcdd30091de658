"""What each op should give, and how far a correct device may be from it. NumPy only.

Nothing here may use the lowering's ops, builder or shape rules: the two must be able to disagree.
docs/verdict.md explains the error model.
"""
