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
