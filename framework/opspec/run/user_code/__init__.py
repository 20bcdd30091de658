"""Runs users' code in workers that have the modules and the settings of this process."""
