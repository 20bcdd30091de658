failures:
  - spec: bf16_round_trip
    target: [cpu, vulkan]
    iree: 3.14
    fusion: merged
    stage: compare
    wrong:
      y: 100%, off by 0.0021
    reason: A truncf to bf16 and the extf after it are both dropped when they share a generic.

  - spec: integer_to_bf16
    target: vulkan
    iree: 3.14
    stage: compile
    message: "'spirv.Bitcast' op mismatch"
    reason: uitofp and truncf fold into one uitofp to bf16, which the bf16 emulation cannot lower.
  - spec: integer_to_bf16
    target: vmvx
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'arith.uitofp'
    reason: vmvx has no bf16.

  - spec: missing_functions
    target: [cpu, vulkan]
    iree: 3.14
    where: op == erf
    stage: compile
    message: failed to legalize operation 'math.erf'
    reason: math.erf has no lowering in f64.
  - spec: missing_functions
    target: cpu
    iree: 3.14
    where: op != erf
    stage: compile
    message: "undefined symbol: (tanh|log10f)"
    reason: The embedded ELF's math library lacks the function.
  - spec: [missing_functions, f64_expm1]
    target: vulkan
    iree: 3.14
    where: T == f64 and op != erf
    stage: compile
    message: must be 16/32-bit float
    reason: SPIR-V's GL functions do not take f64, and IREE has nothing in their place.
  - spec: f64_expm1
    target: cpu
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 8.3e-8
    reason: In f64, math.expm1 becomes exp(x) - 1.

  - spec: fp8_*
    target: cuda
    iree: 3.14
    stage: compile
    reason: fp8 does not lower on CUDA.
  - spec: fp8_negative_nan
    target: [cpu, vulkan, vmvx]
    iree: 3.14
    stage: compare
    wrong:
      y: 33%, not finite
    reason: The emulated extf reads 0xFF as -480.
  - spec: fp8_below_smallest_normal
    target: [cpu, vulkan, vmvx]
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 1
    reason: The emulated truncf gives 0 where rounding should carry into the exponent.

  - spec: pow_special_bases
    target: [cpu, vulkan, cuda]
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, not finite
    reason: math.powf becomes exp(b·log a), which is NaN for a negative base and for 0 to the power 0.
  - spec: pow_special_bases
    target: vulkan
    device: NVIDIA
    iree: 3.14
    stage: compare
    message: each is zero
    wrong:
      y: 50%, off by 1
    reason: math.powf becomes exp(b·log a), and this driver's exp turns the NaN that it gets into 0.

  - spec: nan_self_compare
    target: vmvx
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 1
    reason: vmvx folds x != x to false.

  - spec: math_ranges
    target: [cpu, vulkan, cuda]
    iree: 3.14
    where: op in [sin, cos, tan]
    stage: compare
    wrong:
      y: 33%  # the noise differs with and without fused multiply-adds
    reason: The angle is reduced with one f32 constant, so a large one gives noise, even beyond ±1.
  - spec: math_ranges
    target: [cpu, vulkan, cuda]
    iree: 3.14
    where: op in [sinh, cosh]
    stage: compare
    wrong:
      y: 33%, not finite
    reason: exp(x) overflows before it is halved.
  - spec: math_ranges
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: op in [sinh, cosh]
    stage: compare
    wrong:
      y: 67%, not finite
    reason: exp(x) overflows before it is halved, and this driver's exp drops the NaN as well.
  - spec: math_ranges
    target: [cpu, vulkan, cuda]
    iree: 3.14
    where: op in [arcsinh, arccosh]
    stage: compare
    wrong:
      y: 33%, not finite
    reason: log(x + sqrt(x² ± 1)) overflows for a large x, and cancels for a negative one.
  - spec: math_ranges
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: op == arccos
    stage: compare
    wrong:
      y: 33%, not finite
    reason: Between 2 and 3, outside the domain, the result is a number instead of NaN.
  - spec: math_ranges
    target: vmvx
    iree: 3.14
    where: op not in [sin, cos]
    stage: compile
    message: failed to legalize operation 'math\.
    reason: vmvx lacks the function.

  - spec: lowest_remainder
    target: vulkan
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 2
    reason: arith.remsi takes its sign from whether a equals abs(a), which the lowest integer does.
  - spec: remainder_by_infinity
    target: vulkan
    device: llvmpipe|NVIDIA
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, not finite
    reason: The remainder is computed as a - b·trunc(a / b), and Inf·0 is NaN.
  - spec: remainder_by_infinity
    target: vmvx
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 1.3
    reason: vmvx's arith.remf is IEEE's remainder, which rounds the quotient, so 7 by 4 gives -1.
  - spec: f4_below_smallest_normal
    target: [cpu, vulkan]
    iree: 3.14
    stage: compare
    wrong:
      y: 50%, off by 1
    reason: As in fp8, arith.truncf gives 0 where it should round up to the smallest normal.
  - spec: e8m0_widening
    target: vulkan
    iree: 3.14
    stage: compare
    wrong:
      y: 100%, off by 0.5 or not finite
    reason: On Vulkan, arith.extf gives half of an f8e8m0fnu below 2, and NaN for 2.
  - spec: in_place_old_value
    iree: '3.14'
    stage: compare
    wrong:
      old: up to 57%, off by up to 90
    reason: IREE copies the result into the input's buffer before the last dispatch that reads its old values, as --compile-to=stream shows.
  - spec: lone_4_bit_element
    target: cpu
    iree: 3.14
    stage: compile
    message: killed by SIGSEGV
    reason: iree-compile crashes on the widening of a 4-bit vector of rank 0, in alignedConversionPrecondition.
  - spec: [e8m0_widening, f4_below_smallest_normal]
    target: cuda
    iree: 3.14
    stage: compile
    message: failed to translate the MLIR LLVM dialect
    reason: As with fp8, IREE's CUDA back end has no conversions for these floats.
  - spec: f4_below_smallest_normal
    target: vulkan:pascal
    iree: 3.14
    stage: compile
    message: failed to legalize operation 'memref.atomic_rmw'
    reason: A thread stores half a byte with an atomic, which the SPIR-V back end cannot make of i8.
  - spec: f64_expm1
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compile
    message: 'undefined symbol: tanh'
    reason: Through ONNX it needs an f64 tanh, which the embedded ELF's math library lacks.
  - spec: nan_self_compare
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      y: 50%, off by 1
    reason: IREE folds x == x, so NaN equals itself.
  - spec: remainder_by_infinity
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      y: 50%, not finite
    reason: IREE's ONNX front end computes Mod as a - trunc(a / b) * b.
  - spec: remainder_by_infinity
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      y: 50%, not finite
    reason: IREE's PyTorch front end computes fmod as a - trunc(a / b) * b.
