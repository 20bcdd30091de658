description: The case subgraphs.
inputs:
  x: f32[4, 8]
  w: f32[2, 8, 8]
graph:
  y__1: w[0]
  y__product: x @ y__1
  y__y: leaky_relu(y__product, alpha=0.1)
  y__2: w[1]
  y__3: y__y @ y__2
  y: leaky_relu(y__3, alpha=0.2)
