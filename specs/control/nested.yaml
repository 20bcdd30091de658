description: A branch inside a loop inside a loop.
define:
  grown(h, x): h + x
  shrunk(h, x): h * 0.5 - x
  element(h, x): cond(x > 0, grown, shrunk, [h, x])
  row(h, line):
    next: scan(element, h, line)
    both: "[next, next * 2]"
inputs:
  h: f32[5]
  x: f32[4, 6]
graph:
  last, rows: scan(row, h, x)
