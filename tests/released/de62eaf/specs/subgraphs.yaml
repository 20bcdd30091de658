define:
  dense(x, w, slope=0.1):
    product: x @ w
    y: leaky_relu(product, slope)
inputs:
  x: f32[4, 8]
  w: f32[2, 8, 8]
graph:
  y: dense(dense(x, w[0]), w[1], slope=0.2)
