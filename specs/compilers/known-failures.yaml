failures:
  - spec: padded_max_pool
    target: onnxruntime
    release: '>=1.20,<1.32'
    stage: compare
    wrong:
      y: 9.4% to 50%, off by 0.4 to 50
    reason: The optimizer folds a Pad of zeros into MaxPool, whose own padding is not zeros.
  - spec: identity_transpose
    target: onnxruntime
    release: '<1.30'
    stage: compare
    wrong:
      y: 76% to 100%, off by 0.1 to 20
    reason: The optimizer takes a Transpose that moves nothing for a transposed operand of Gemm.
  - spec: negative_scale
    target: onnxruntime
    release: '<1.19'
    stage: compare
    wrong:
      y: 46% to 100%, off by up to 90
    reason: The optimizer pools the quantized values, though a negative scale reverses their order.
  - spec: erf_near_zero
    target: inductor:cpu
    release: '2.13'
    stage: compare
    wrong:
      y: 100%, off by up to 2
    reason: The vectorized erf is accurate only in absolute terms. Eager PyTorch is right.
  - spec: repeat_flip
    target: inductor:cpu
    release: '2.13'
    stage: compare
    wrong:
      y: 50% to 100%, off by up to 20
    reason: With dynamic shapes, the flip of a repeat reads the wrong elements. Eager PyTorch is right.
  - spec: negative_scale
    target: vulkan
    device: llvmpipe
    iree: '3.14'
    stage: compare
    wrong:
      y: 50% to 100%, off by up to 30
    reason: On lavapipe most of the output comes from memory that was never written, with the stock runner too.
