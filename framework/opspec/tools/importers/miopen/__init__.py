"""MIOpenDriver command lines, as they stand in logs and bug reports, to specs."""
