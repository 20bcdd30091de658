"""One case with nothing left open: its graph, its data and its pass rule."""
