description: The backward pass of each layer of a convolutional network.
sweep:
  layer: [convolved, normalised, largest, averaged]
  T, layout: [[f32, NCHW], [f16, NHWC]]
levels:
  default: {where: T == f32}
define:
  convolved(x, w): conv(x, w, w[:, 0, 0, 0], padding=1, stride=2, layout=layout)
  normalised(x, w): swish(group_norm(x, w[:, 0, 0, 0], groups=2, layout=layout))
  largest(x, w): max_pool(x, 3, 2, 1, layout=layout) * w[0, 0, 0, 0]
  averaged(x, w): avg_pool(x, 3, 2, 1, layout=layout) * w[0, 0, 0, 0]
inputs:
  x: laid_out(T[2, 4, 8, 8], layout)
  w: laid_out(T[4, 4, 3, 3], layout)
graph:
  y: layer(x, w)
  dx, dw: grad(y, [x, w], uniform(T[*shape(y)], -1, 1))
