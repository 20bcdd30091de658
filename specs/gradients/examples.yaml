description: Gradients worked out by hand.
inputs:
  x: values(f32[2, 2], [[1, -2], [3, 0.5]])
  w: values(f32[2], [2, -1])
  dy: values(f32[2], [1, 10])
graph:
  y: relu(x) @ w
  loss: reduce_sum(y * y)
  dx, dw: grad(loss, [x, w])
  dloss_dy: grad(loss, y)
  pulled: grad(y, w, dy)
  second: grad(grad(reduce_sum(w ** 3), w), w, 1)
outputs: [dx, dw, dloss_dy, pulled, second]
expect:
  dx: values(f32[2, 2], [[8, 0], [22, -11]])
  dw: values(f32[2], [37, 5.5])
  dloss_dy: values(f32[2], [4, 11])
  pulled: values(f32[2], [31, 5])
  second: values(f32[2], [12, -6])
