description: The divisions that trap on a CPU, on one element each, so that no vector hides the trap.
tags: [elementwise]
sweep:
  op, quotient: [[divide, true], [floor_divide, true], [mod, false], [fmod, false]]
  T: [i32, i64]
levels:
  default: {pick: all, where: T == i32}
let:
  lowest: -2 ** (bits(T) - 1)
inputs:
  a: full(T, lowest)
  zero: full(T, 0)
  minus_one: full(T, -1)
graph:
  by_zero: op(a, zero)
  by_minus_one: op(a, minus_one)
outputs: [by_zero, by_minus_one]
expect:
  by_zero: full(T, 0)
  by_minus_one: full(T, lowest if quotient else 0)
