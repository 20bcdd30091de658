description: Each reduction of integers. Unsigned data reaches past the sign bit, and sums wrap.
tags: [reductions]
sweep:
  op: [reduce_sum, reduce_mean, reduce_prod, reduce_max, reduce_min, reduce_l1, reduce_sum_square]
  T: [i8, u32, u8, i16, u16, i32, i64, u64]
  dims, axes:
    - [[17, 9], [1]]
    - [[3, 19, 2], [0, 2]]
let:
  half: 2 ** (bits(T) - 1)
levels:
  default:
    pick: pairwise
    where: T == i8 or T == u32
inputs:
  x: integers(T[*dims], -half, half - 1) if signed(T) else integers(T[*dims], 0, 2 * half - 1)
graph:
  y: op(x, axes)
