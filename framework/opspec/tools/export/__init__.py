"""Cases as folders that stock IREE tools can run, and that opspec can judge without a compiler."""
