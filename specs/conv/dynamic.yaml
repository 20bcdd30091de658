description: A batch, or an image as well, whose size the compiler does not know.
tags: [conv, dynamic]
sweep:
  op: [conv, conv_transpose, conv_backward_data, conv_backward_weights]
  unknown: [batch, image]
  G: [1, 2]
  lowering: [named, generic, im2col]
let:
  H: dynamic(9) if unknown == image else 9
levels:
  default: {pick: pairwise}
inputs:
  x: f32[dynamic(3), 4, H, 7]
  dy: f32[dynamic(3), 4, dynamic(5) if unknown == image else 5, 4]
  w: f32[4, 4 // G, 3, 3]
graph:
  a: x if op in [conv, conv_backward_weights] else dy
  b: dy if op == conv_backward_weights else w
  wanted: shape(x) if op == conv_backward_data else shape(w) if op == conv_backward_weights else none
  y: op(a, b, wanted, padding=1, stride=2, groups=G, lowering=lowering)
