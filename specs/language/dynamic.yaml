description: One module for each subject, which then runs at every size.
tags: [language]
sweep:
  subject: [elementwise, reduction, product, slices, reshapes, joins, padding, indexing, resizing]
  N, M: [[1, 1], [1, 9], [5, 2], [17, 33]]
define:
  elementwise(a, b): "[tanh(a) * b + a[:, :, :1], a + iota(f32[shape(a)[1], 1])]"
  reduction(a, b): "[reduce_mean(a, [0, 1]), softmax(a, 2) + reduce_max(b, 1, keepdims=true)]"
  product(a, b): "[a @ transpose(b, [0, 2, 1]), transpose(a[0]) @ b[-1]]"
  slices(a, b): "[a[-3:, ::2, 1:], b[-1, ::-1] + b[0, -1]]"
  reshapes(a, b): "[reshape(a, [shape(a)[0], -1, 2]) * 2, tile(flatten(b, 2), [2, 1])]"
  joins(a, b): "[concat([a, b[:, :1], a], 1), stack(split(b, 2, 2))]"
  padding(a, b): "[pad(a, [[0, 1], [2, 0], [-1, 1]]), pad(b, 3, reflect, axes=1)]"
  indexing(a, b):
    i: convert(b * 9, i32)
    taken, placed: "[gather(a, i[0, :, 0], 1), scatter_elements(a, i, b, 1, add)]"
  resizing(a, b): "[resize(a, 1.5, axes=1), resize(b, sizes=7, axes=1, mode=linear)]"
inputs:
  a: f32[dynamic(N), dynamic(M), 6]
  b: f32[dynamic(N), dynamic(M), 6]
graph:
  y, z: subject(a, b)
