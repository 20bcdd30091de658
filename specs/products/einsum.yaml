description: Einstein sums of one to three operands, with diagonals and broadcast batches.
tags: [products]
sweep:
  T: [f32, f16, i32]
  form: [diagonal, permuted, outer, batched, two_sums, chain]
levels:
  default:
    pick: all
    where: T == f32 or (T == f16 and form == chain)
inputs:
  square: T[3, 7, 7]
  a: T[2, 1, 5, 7]
  b: T[3, 7, 9]
  v: T[9]
graph:
  y: >-
    einsum([square], "...ii->...i") if form == diagonal else
    einsum([b], "kji") if form == permuted else
    einsum([v, square], "i,bjj->bi") if form == outer else
    einsum([a, b], "...ij,...jk->...ki") if form == batched else
    einsum([square, b], "bij,bjk->ik") if form == two_sums else
    einsum([a, b, v], "...ij,...jk,k->...i")
