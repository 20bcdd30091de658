description: The gradient of a loop is a loop back over its steps, and that of a branch is a branch.
define:
  step(h, x, w):
    next: tanh(h @ w + x)
    both: "[next, next]"
inputs:
  h: f32[2, 4]
  x: f32[5, 2, 4]
  w: f32[4, 4]
  side: full(bool, true)
graph:
  last, every: scan(step, h, x, args=w)
  loss: reduce_mean(cond(side, square, exp, every))
  dh, dx, dw: grad(loss, [h, x, w])
