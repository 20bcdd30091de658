"""YAML with positions, then expressions, then the sweep, then a case's graph."""
