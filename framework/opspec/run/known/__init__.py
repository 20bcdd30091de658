"""Known failures as data: known-failures.yaml, in a spec's folder or above."""
