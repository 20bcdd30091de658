"""Proofreads the lists of known failures, and updates them from the last run."""
