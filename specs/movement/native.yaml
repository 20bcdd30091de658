description: IREE's own gather and scatter, with indices that repeat, wrap and are out of range.
tags: [movement, native]
sweep:
  op: [rows, columns, elements, batched, written, added]
  T: [f32, f16, i8]
levels:
  default: {pick: all, where: "T == (f16 if op in [columns, added] else f32)"}
define:
  rows(x, at, new): gather(x, at, lowering=native)
  columns(x, at, new): gather(x, at, 1, lowering=native)
  elements(x, at, new): gather_elements(x, at[..., None], 1, lowering=native)
  batched(x, at, new): gather_nd(x, at, 1, lowering=native)
  written(x, at, new): scatter_nd(x, at, new, lowering=native)
  added(x, at, new): scatter_elements(x, at[..., None], new[:, :2, None], 1, add, lowering=native)
inputs:
  x: T[6, 5, 9]
  at: values(i32[6, 2], [[0, 4], [5, -1], [2, 2], [6, 1], [-3, -6], [1, 0]])
  new: T[6, 9]
graph:
  y: op(x, at, new)
