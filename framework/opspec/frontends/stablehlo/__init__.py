"""StableHLO and CHLO as graphs of our own, by their specification."""
