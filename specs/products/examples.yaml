description: Each product on a few numbers, with results worked out from its definition.
tags: [products, examples]
inputs:
  a: values(f32[2, 2], [[1, 2], [3, 4]])
  b: values(f32[2, 2], [[5, 6], [7, 8]])
  v: values(f32[2], [1, -2])
  unsigned: values(u8[2, 2], [[255, 0], [130, 128]])
  bytes: values(i8[2, 2], [[-128, 1], [127, 2]])
  rows: values(u8[2], [255, 128])
graph:
  product: matmul(a, b)
  column: matmul(a, v)
  row: matmul(v, a)
  wide: matmul(unsigned, unsigned)
  scaled: gemm(a, b, v, alpha=0.5, beta=10, trans_a=true)
  biased: gemm(a, b, v, trans_b=true)
  shifted: matmul_integer(unsigned, bytes, 128, 1)
  shifted_by_row: matmul_integer(unsigned, bytes, rows)
  trace: einsum([a], "ii")
  implicit: einsum([a, b], "jk,ki")
  form: einsum([v, a, v], "i,ij,j->")
  batched: einsum([a, v], "...i,i->...")
  row_sums: einsum([a], "i...->i")
outputs: [product, column, row, wide, scaled, biased, shifted, shifted_by_row, trace, implicit,
  form, batched, row_sums]
expect:
  product: values(f32[2, 2], [[19, 22], [43, 50]])
  column: values(f32[2], [-3, -5])
  row: values(f32[2], [-5, -6])
  wide: values(i32[2, 2], [[65025, 0], [49790, 16384]])
  scaled: values(f32[2, 2], [[23, -5], [29, 2]])
  biased: values(f32[2, 2], [[18, 21], [40, 51]])
  shifted: values(i32[2, 2], [[-32511, -128], [-258, 0]])
  shifted_by_row: values(i32[2, 2], [[-32385, -510], [-256, 2]])
  trace: values(f32, [5])
  implicit: values(f32[2, 2], [[19, 43], [22, 50]])
  form: values(f32, [7])
  batched: values(f32[2], [-3, -5])
  row_sums: values(f32[2], [3, 7])
