description: An input whose buffer takes an output still has its old values for the graph.
tags: [iree_faults]
inputs:
  cache: f32[6, 4]
  new: f32[1, 4]
constants:
  gain: f32[6, 4]
graph:
  y: scatter_nd(cache, [[2]], new, lowering=native)
  old: cache * gain
  narrow: convert(y, f16)
outputs: [old, y, narrow]
in_place: {y: cache}
