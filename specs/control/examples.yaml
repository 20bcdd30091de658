description: Loops and branches, with results worked out by hand.
define:
  running(total, x, gain):
    total2, before: "[total + gain * x, total]"
  fibonacci(a, b):
    next: "[b, a + b]"
  halved(x): x / 2
inputs:
  x: values(f32[3, 2], [[1, 2], [3, 4], [5, 6]])
  start: values(f32[2], [0, 100])
  yes: full(bool, true)
graph:
  total, befores: scan(running, start, x, args=2)
  first, afters: scan(running, start, x, args=1, reverse=true)
  f10, f11: scan(fibonacci, [0, 1], length=10)
  taken: cond(yes, halved, negative, x)
  passed_over: cond(x[0, 0] > 1, halved, negative, x)
outputs: [total, befores, first, afters, f10, taken, passed_over]
expect:
  total: values(f32[2], [18, 124])
  befores: values(f32[3, 2], [[0, 100], [2, 104], [8, 112]])
  first: values(f32[2], [9, 112])
  afters: values(f32[3, 2], [[8, 110], [5, 106], [0, 100]])
  f10: full(i32, 55)
  taken: values(f32[3, 2], [[0.5, 1], [1.5, 2], [2.5, 3]])
  passed_over: values(f32[3, 2], [[-1, -2], [-3, -4], [-5, -6]])
