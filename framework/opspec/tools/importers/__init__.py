"""Turns other tools' tests and models into specs."""
