failures:
  - spec: unread_input
    target: [cpu, vulkan, rocm, cuda]
    iree: 3.14
    where: not trim and kind == one_output
    stage: compile
    message: inferred input/output operand .* has shape
    reason: IREE fails on a strided convolution with an output extent of 1 and unread input.
  - spec: unread_input
    target: rocm
    iree: 3.14
    where: not trim and kind != one_output
    stage: compile
    message: padding must be non-negative
    reason: IREE's implicit GEMM pads a channels-last convolution's unread input by a negative amount.
  - spec: unread_input
    target: cuda
    iree: 3.14
    where: not trim and kind == padded_3d
    stage: compile
    message: padding must be non-negative
    reason: IREE's implicit GEMM pads a channels-last convolution's unread input by a negative amount.
  - spec: lowerings
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: op == conv and lowering == named and T == f32 and kind == depthwise and not channels_last
    stage: compare
    wrong:
      y: 76% to 78%, off by 0.9 to 5
      y with whole: 73% to 78%, off by 0.7 to 2
    reason: >
      depthwise_conv_2d_nchw_chw on a bias gives only the bias in four of six columns. The CPU, and
      Vulkan on an NVIDIA GPU, get it right.
  - spec: miopen_conv3d
    target: vulkan
    iree: 3.14
    where:
      - op == conv and T == i8 and padding in [0, valid] and stride == 1
      - "[N, C, K, image, filter] == [1, 16, 32, [3, 4, 4], [1, 1, 1]]"
    stage: compare
    wrong:
      y: 99% to 100%, off by 50 to 300
    reason: A 1x1x1 convolution of i8 gives wrong sums, and the same ones on lavapipe and on an NVIDIA GPU.
  - spec: miopen_conv3d
    target: vulkan
    iree: 3.14
    where:
      - op == conv and T == bf16 and padding == 1 and stride == 1
      - "[N, C, K, image, filter] == [1, 16, 64, [3, 4, 4], [1, 1, 1]]"
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V backend cannot cast a vector of f32 to one of bf16, as it does for a 1x1x1 filter.
  - spec: miopen_conv3d_unlimited
    target: vulkan
    iree: 3.14
    where:
      - op == conv_backward_data and T == bf16 and pad_mode == valid and stride == 2
      - "[N, C, K, image, filter] == [30, 192, 96, [1, 2, 2], [1, 1, 1]]"
    stage: compile
    message: failed to legalize operation 'vector.bitcast'
    reason: The SPIR-V backend cannot cast a vector of f32 to one of bf16, as it does for a 1x1x1 filter.
  - &one_tap
    spec: miopen_conv3d
    target: cuda
    device: NVIDIA
    iree: 3.14
    where:
      - op == conv and T == bf16 and padding == 1 and stride == 1
      - "[N, C, K, image, filter] == [1, 16, 64, [3, 4, 4], [1, 1, 1]]"
    stage: compare
    wrong:
      y: 19% to 24%, off by 1 to 30
    reason: With a filter of one tap, 16-bit floats give results that are zero, misplaced or wrong.
  - <<: *one_tap
    where:
      - op == conv and T == f16 and padding == same_upper and stride == 2
      - "[N, C, K, image, filter] == [8, 16, 32, [4, 9, 9], [1, 1, 1]]"
    wrong:
      y: 45% to 50%, off by 1
  - <<: *one_tap
    where:
      - op == conv_backward_weights and T == f16 and padding == valid and stride == 1
      - "[N, C, K, image, filter] == [1, 32, 64, [3, 4, 4], [1, 1, 1]]"
    wrong:
      y: 45% to 52%, off by 1 to 30
  - <<: *one_tap
    spec: miopen_conv3d_unlimited
    where:
      - op == conv and T == bf16 and pad_mode == listed and pad == 1 and stride == 1
      - "[N, C, K, image, filter] == [1, 3, 512, [1, 2, 2], [1, 1, 1]]"
    wrong:
      y: 7% to 9%, off by 1 to 30
  - <<: *one_tap
    spec: miopen_conv3d_unlimited
    where:
      - op == conv_backward_data and T == bf16 and pad_mode == valid and pad == 3 and stride == 2
      - "[N, C, K, image, filter] == [30, 192, 96, [1, 2, 2], [1, 1, 1]]"
    wrong:
      y: 11% to 13%, off by 1
  - <<: *one_tap
    spec: lowerings
    where:
      - op == conv_backward_weights and lowering == generic and T == bf16
      - kind == pointwise and not channels_last
    wrong:
      y with given, whole: 40% to 52%, off by 0.7 to 30
  - spec: blocks
    target: cuda
    iree: 3.14
    where: T == f16 and lowering == generic and C == 17
    stage: compile
    message: failed to bufferize op
    reason: The CUDA backend cannot bufferize a generic convolution over blocks of f16.
  - spec: lowerings
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'lowerings[conv_backward_data-im2col-bf16-channels_last_false-depthwise-G9-C9-K9-image7x11-filter3x3-same_upper-stride2-dilation1]'
    stage: compile
    message: "'tensor\\.collapse_shape' op expected reassociation map #\\d+ to have size equal to the expanded rank"
    reason: IREE's ONNX front end writes an invalid collapse_shape for a grouped ConvTranspose.
  - spec: unread_input
    target: cpu
    iree: '3.14'
    via: onnx
    where: trim == true and kind == one_output
    stage: compile
    message: "'linalg\\.generic' op inferred input"
    reason: IREE's ONNX front end fails on a window that leaves a part of its input unread.
  - spec: conv_bn
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'conv_bn[written_out-bf16-size30]'
    stage: compile
    message: "'arith\\.constant' op failed to verify that all of \\{value, result\\} have same type"
    reason: IREE's PyTorch front end writes an invalid constant for this bf16 graph.
  - spec: lowerings
    target: cpu
    iree: '3.14'
    via: torch
    where: ['op in [conv_transpose, conv_backward_data] and kind == depthwise', "not (case == 'lowerings[conv_backward_data-im2col-bf16-channels_last_false-depthwise-G9-C9-K9-image7x11-filter3x3-same_upper-stride2-dilation1]')"]
    stage: compile
    message: "'tensor\\.collapse_shape' op expected reassociation map #\\d+ to have size equal to the expanded rank"
    reason: IREE's PyTorch front end writes an invalid collapse_shape for a grouped transposed convolution.
  - spec: miopen_conv3d
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'miopen_conv3d[conv_backward_weights-bf16-top16-padding0-N8-C16-K32-image4x9x9-filter3x5x5-stride2]'
    stage: compile
    message: "'linalg\\.generic' op inferred input"
    reason: IREE's PyTorch front end fails on a window that leaves a part of its input unread.
  - spec: unread_input
    target: cpu
    iree: '3.14'
    via: torch
    where: trim == true and kind == one_output
    stage: compile
    message: "'linalg\\.generic' op inferred input"
    reason: IREE's PyTorch front end fails on a window that leaves a part of its input unread.
