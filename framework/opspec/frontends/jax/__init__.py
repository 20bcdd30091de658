"""A JAX function as a graph, by way of the StableHLO that JAX lowers it to."""
