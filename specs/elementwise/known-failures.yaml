failures:
  - spec: examples_log10
    target: cpu
    iree: 3.14
    stage: compile
    message: "undefined symbol: log10f"
    reason: The embedded ELF's math library lacks the function.
  - spec: [functions, binary_functions]
    target: cpu
    iree: 3.14
    where: >
      op == log10 or (T == f64 and
      op in [log2, sin, cos, tan, arcsin, arccos, arctan, arctan2, tanh, mod, fmod])
    stage: compile
    message: undefined symbol
    reason: The embedded ELF's math library lacks the function.
  - spec: functions
    target: [cpu, vulkan]
    iree: 3.14
    where: op == erf and T == f64
    stage: compile
    message: failed to legalize operation 'math.erf'
    reason: math.erf has no lowering in f64.
  - spec: [functions, binary_functions, pown]
    target: vulkan
    iree: 3.14
    where: T == f64 and op not in [sqrt, rsqrt, reciprocal, erf, mod, fmod]
    stage: compile
    message: must be 16/32-bit float
    reason: SPIR-V's GL functions do not take f64, and IREE has nothing in their place.
  - spec: convert_to_bf16
    target: vulkan
    iree: 3.14
    where: not floating(T) and bits(T) < 64
    stage: compile
    message: "'spirv.Bitcast' op mismatch"
    reason: sitofp and truncf fold into one sitofp to bf16, which the bf16 emulation cannot lower.
  - spec: [integers, lone_division]
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: bits(T) == 64 and op in [divide, floor_divide, mod, fmod]
    stage: compile
    message: failed to legalize operation 'arith\.(floor)?(div|rem)
    reason: The default Vulkan target emulates i64 in pairs of i32, with no division.
  - spec: integers
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: bits(T) == 64 and (op == left_shift or (op == right_shift and T == u64))
    stage: compare
    reason: In the emulated i64, a shift by 0 ORs one half of the value into the other.
  - spec: convert_to_fp8
    target: [cpu, vulkan]
    iree: 3.14
    where: T == f16
    stage: compare
    message: "(?s)^(?!.*(to_f8e4|fnuz)).*to_f8e5m2 f8e5m2.137.: 8 of"
    reason: >
      f16's largest subnormal should round up to f8e5m2's smallest normal, and the emulated truncf
      gives 0.
  - spec: bitcast
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: T == f64
    stage: compile
    message: failed to legalize operation 'arith.bitcast'
    reason: The emulated i64 cannot be cast from f64.
  - spec: promotion
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: A == i64
    stage: compare
    reason: The emulated i64 converts to f32 one half at a time, so it rounds twice.
  - spec: dynamic
    target: vulkan
    iree: 3.14
    where: N == 0
    stage: run
    message: empty buffer range
    reason: The Vulkan driver refuses a dispatch whose binding is empty at run time.
  - &dropped_nan
    spec: [activations, function_edges]
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: T == f32 and op in [elu, selu, celu, sigmoid, exp, tanh]
    stage: compare
    message: '^wrong result: \S+ \w+ \w+\[41\]: 1 of 41 elements is wrong, all in element 4\n'
    reason: IREE does not ask Vulkan to preserve NaN, and on this driver its exp and tanh drop one.
  - <<: *dropped_nan
    spec: activation_modes
    where: T == f32 and mode in [logistic, tanh, power, elu]
  - spec: [activations, arithmetic]
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: T == bf16 and op in [gelu, multiply]
    stage: compare
    message: '^wrong result: \S+ at_edges .*\n  each is zero\n.*\n.* -0 +nan'
    reason: IREE rounds f32 to bf16 by adding to the bits, which carries this GPU's NaN over to -0.
