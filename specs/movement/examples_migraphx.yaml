description: The MIGraphX ops that are compositions here, as docs/importing.md writes them.
tags: [movement, examples]
inputs:
  x: values(f32[2, 3], [[0, 5, 0], [7, 0, 9]])
  cdf: values(f32[1, 4], [1, 3, 3, 8])
  draws: values(f32[1, 3], [0.1, 0.25, 0.5])
  short: values(f32[dynamic(2)], [1, 2])
  past: values(f32[1, 4, 1], [1, 2, 3, 4])
  length: values(i32[1, 1, 1], [1])
graph:
  order: convert(argsort(convert(reshape(x, [6]) == 0, i32)), i32)
  nonzero: where(gather(reshape(x, [6]), order) != 0, stack([order // 3, order % 3]), 0)
  multinomial: reduce_sum(convert(cdf[:, None] <= (draws * cdf[:, -1:])[..., None], i32), -1)
  fixed_pad: pad(short, [[0, 4 - shape(short)[0]]])
  present: scatter_elements(past, length + iota(i32[1, 2, 1], 1), [[[8.0], [9.0]]], 1)
outputs: [nonzero, multinomial, fixed_pad, present]
expect:
  nonzero: values(i32[2, 6], [[0, 1, 1, 0, 0, 0], [1, 0, 2, 0, 0, 0]])
  multinomial: values(i32[1, 3], [0, 1, 3])
  fixed_pad: values(f32[4], [1, 2, 0, 0])
  present: values(f32[1, 4, 1], [1, 8, 9, 4])
