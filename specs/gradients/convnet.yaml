description: The backward pass of a convolution, a norm and two pools.
sweep:
  T, layout: [[f32, NCHW], [f16, NHWC]]
levels:
  default: {pick: first(1)}
inputs:
  x: laid_out(T[2, 3, 8, 8], layout)
  w: normal(laid_out(T[4, 3, 3, 3], layout), 0, 0.3)
  bias: T[4]
  dy: laid_out(T[2, 4, 2, 2], layout)
graph:
  c: conv(x, w, bias, padding=1, layout=layout)
  a: swish(group_norm(c, groups=2, layout=layout))
  y: avg_pool(max_pool(a, 2, layout=layout), 3, 2, 1, layout=layout)
  dx, dw, dbias: grad(y, [x, w, bias], dy)
