description: >
  Integer arithmetic and bit operations on random data, and on every pair of edge values: overflow,
  a zero divisor, the lowest value over -1, and shifts by any count.
tags: [elementwise]
sweep:
  op: [add, subtract, multiply, divide, floor_divide, mod, fmod, pow, maximum, minimum,
       bitwise_and, bitwise_or, bitwise_xor, left_shift, right_shift]
  T: [i32, u8, i8, i64, u16, u64]
levels:
  default:
    pick: all
    where: T == i32 or (op == divide and bits(T) == 8) or (op == right_shift and T == u8)
inputs:
  a: T[5, 67]
  b: integers(T[5, 67], -9 if signed(T) else 0, 9)
  rows: edges(T[137, 1])
  columns: edges(T[137])
graph:
  y: op(a, b)
  # The lowest value's remainder is in iree_faults/lowest_remainder.yaml.
  dividends: maximum(rows, 1 - 2 ** (bits(T) - 1)) if signed(T) and op in [mod, fmod] else rows
  at_edges: op(dividends, columns)
outputs: [y, at_edges]
