failures:
  - spec: matmul_integer
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: len(rows) > 0
    stage: compare
    wrong:
      y: 85% to 94%
    reason: >-
      With the subtraction of the zero points fused into the matmul's dispatch, the sums are wrong
      and differ from element to element even when every input is constant.
  - spec: matmul
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: T == i64 and M == 64
    stage: compile
    message: failed to legalize operation 'vector.insert_strided_slice'
    reason: The default Vulkan target emulates i64 in pairs of i32, but not in vectors of four.
  - spec: extents
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: "'tensor\\.collapse_shape' op expected dimension \\d+ of collapsed type to be dynamic since one or more of"
    reason: IREE's ONNX front end writes an invalid collapse_shape for a Squeeze of a dynamic tensor.
  - spec: examples
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      wide: 50%, off by 1
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: matmul
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'matmul[u8-M17-K33-N9]'
    stage: compare
    wrong:
      y: 85% to 100%, off by 0.1 to 20
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: attention
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'attention[f32-additive-causal_false-L5-S17-E9]'
    stage: compile
    message: "'tensor\\.collapse_shape' op expected the expanded type, 'tensor"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for an attention's mask of rank 2.
  - spec: attention
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'attention[f16-boolean-causal_false-L33-S7-E16]'
    stage: compare
    wrong:
      y: up to 3.2%, not finite
    reason: IREE's PyTorch front end gives NaN for a query that sees no key. Eager PyTorch gives 0.
  - spec: einsum
    target: cpu
    iree: '3.14'
    via: torch
    where: form in [batched, chain]
    stage: compile
    message: "'tensor\\.cast' op operand type 'tensor"
    reason: IREE's PyTorch front end writes an invalid cast for a batch that broadcasts.
  - spec: einsum
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'einsum[f32-permuted]'
    stage: compile
    message: "'torch\\.aten\\.permute' op expected input and output tensors to have same rank, but \\d+ != \\d+\\."
    reason: IREE's ONNX front end writes an invalid permute for an Einsum with no `->`.
  - spec: examples
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: "'torch\\.aten\\.permute' op expected input and output tensors to have same rank, but \\d+ != \\d+\\."
    reason: IREE's ONNX front end writes an invalid permute for an Einsum with no `->`.
