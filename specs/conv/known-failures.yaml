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
