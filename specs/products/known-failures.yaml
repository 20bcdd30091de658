failures:
  - spec: matmul_integer
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: len(rows) > 0
    stage: compare
    reason: >-
      With the subtraction of the zero points fused into the matmul's dispatch, the sums are wrong
      and differ from element to element even when every input is constant.
