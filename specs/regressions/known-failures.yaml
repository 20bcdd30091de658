failures:
  - spec: depthwise_bias_accumulator
    target: cpu
    iree: "3.0"
    stage: run
    message: SIGSEGV
    reason: IREE 3.0's kernel crashes (iree-org/iree#18600); mended in 3.1
  - spec: f16_rounding_carry
    target: "cpu:generic"
    iree: "<3.3"
    stage: compare
    message: 0.5 times what it should be
    wrong:
      y: 100%, off by 0.5
    reason: the software f32 to f16 rounding loses a carry (iree-org/iree#20163); mended in 3.3
  - &wrong_strides
    spec: reversed_slice
    target: cpu
    iree: ">=3.3,<3.11"
    fusion: [auto, merged]
    stage: compare
    wrong:
      y: 50%, off by up to 50
    reason: the reversal reads the slice with the wrong strides (iree-org/iree#23637); mended in 3.11
  - <<: *wrong_strides
    spec: reversed_slice_buried
    wrong:
      y with given, whole: 29% to 31%, off by 0.2 to 30
  - spec: depthwise_bias_accumulator
    target: vulkan
    device: llvmpipe
    iree: 3.14
    stage: compare
    wrong:
      y: 92% to 94%, off by 0.9 to 5
      y with whole: 88% to 94%, off by 0.7 to 2
    reason: >-
      Not the old crash: on lavapipe, linalg.depthwise_conv_2d_nchw_chw leaves many elements at the
      accumulator's first value, with or without a bias
  - spec: reversed_slice_buried
    target: cuda
    iree: 3.14
    fusion: [auto, merged]
    stage: compare
    wrong:
      y with given, whole: 29% to 31%, off by 0.2 to 50
    reason: CUDA still reads a reversed slice with the wrong strides; see fuzzed/reversed_slice_on_cuda
