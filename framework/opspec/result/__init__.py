"""How tests ended, as data: from a verdict's findings to a run's file and its exit status."""
