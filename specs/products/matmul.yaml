description: Matrix products in every kind of dtype, with sizes that fit no tile.
tags: [products]
sweep:
  T: [f32, f16, bf16, i8, u8, f8e4m3fn, f64, i16, i32, u32, i64, f8e4m3fnuz, f8e5m2]
  M, K, N: [[17, 33, 9], [1, 257, 13], [7, 1, 5], [64, 128, 32]]
levels:
  default:
    pick: all
    where: (M == 17 and (bits(T) == 8 or floating(T)) and T != f8e4m3fnuz and T != f8e5m2) or (M == 64 and T == f16)
inputs:
  a: T[M, K] if T != u8 else integers(T[M, K], 0, 255)
  b: T[K, N] if T != u8 else integers(T[K, N], 0, 255)
graph:
  y: matmul(a, b)
