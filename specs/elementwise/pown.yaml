description: Integer powers of bases of both signs.
tags: [elementwise]
sweep:
  op: [pown]
  T, N: [[f32, i32], [f16, i8], [bf16, u8], [f32, i64], [f32, u64], [f64, i32]]
levels:
  default: {pick: first(2)}
inputs:
  above: uniform(T[5, 33], 0.5, 3)
  below: uniform(T[5, 33], -3, -0.5)
  n: integers(N[5, 33], -7 if signed(N) else 0, 7)
graph:
  y: op(above, n)
  z: op(below, n)
outputs: [y, z]
