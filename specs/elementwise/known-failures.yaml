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
  - &shift_by_zero
    spec: integers
    target: vulkan
    device: llvmpipe
    iree: 3.14
    where: T == i64 and op == left_shift
    stage: compare
    wrong:
      y: up to 10%, off by up to 5e8
      at_edges: 0.84%, off by 4.3e9
    reason: In the emulated i64, a shift by 0 ORs one half of the value into the other.
  - <<: *shift_by_zero
    where: T == u64 and op == left_shift
    wrong:
      y: 3% to 19%, off by 2e7 to 5e8
      at_edges: 1.7%, off by 2.7e8
  - <<: *shift_by_zero
    where: T == u64 and op == right_shift
    wrong:
      y: up to 12%, off by up to 1e-9
      at_edges: 0.69%, off by 2.3e-10
  - spec: convert_to_fp8
    target: [cpu, vulkan]
    iree: 3.14
    where: T == f16
    stage: compare
    wrong:
      to_f8e5m2: 5.8%, off by 5e-5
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
    wrong:
      total, fraction with given, ties: up to 25%, off by up to 3e-7
    reason: The emulated i64 converts to f32 one half at a time, so it rounds twice.
  - spec: dynamic
    target: vulkan
    iree: 3.14
    where: N == 0
    stage: run
    message: empty buffer range
    reason: The Vulkan driver refuses a dispatch whose binding is empty at run time.
  - &dropped_nan
    spec: activations
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: T == f32 and op in [elu, selu, celu, sigmoid]
    stage: compare
    message: all in element 4\n
    wrong:
      at_edges: 2.4%, not finite
    reason: IREE does not ask Vulkan to preserve NaN, and on this driver its exp and tanh drop one.
  - <<: *dropped_nan
    spec: activation_modes
    where: T == f32 and mode in [logistic, tanh, power, elu]
  - <<: *dropped_nan
    spec: function_edges
    where: T == f32 and op in [exp, tanh]
    wrong:
      y: 2.4%, not finite
  - &nan_to_zero
    spec: activations
    target: vulkan
    device: NVIDIA
    iree: 3.14
    where: T == bf16 and op == gelu
    stage: compare
    message: each is zero
    wrong:
      at_edges: 2.4%, not finite
    reason: IREE rounds f32 to bf16 by adding to the bits, which carries this GPU's NaN over to -0.
  - <<: *nan_to_zero
    spec: arithmetic
    where: T == bf16 and op == multiply
    wrong:
      at_edges: 5.8%, not finite
  - spec: activations
    target: torch:cpu
    device: AVX-512
    release: '2.13'
    where: op == gelu and T in [f32, bf16]
    stage: compare
    wrong:
      at_edges: up to 25%, not finite
    reason: F.gelu of Inf is NaN, and that of the largest bf16 is Inf.
  - spec: activation_modes
    target: cpu
    iree: '3.14'
    via: onnx
    where: mode in [clipped_relu, clamp]
    stage: compare
    wrong:
      at_edges: up to 19%, not finite
    reason: IREE's ONNX front end drops a NaN in the first operand of Max, Min and Clip.
  - spec: arithmetic
    target: cpu
    iree: '3.14'
    via: onnx
    where: op in [maximum, minimum]
    stage: compare
    wrong:
      at_edges: 0.49% to 4.3%, not finite
    reason: IREE's ONNX front end drops a NaN in the first operand of Max, Min and Clip.
  - spec: examples_arithmetic
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      whole_power: 50%, not finite
    reason: Through ONNX this is a Pow of floats, which IREE makes NaN for a negative base.
  - spec: pown
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      z: 85% to 100%, not finite
    reason: Through ONNX this is a Pow of floats, which IREE makes NaN for a negative base.
  - spec: examples_fp8
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      saturated: 25%, not finite
    reason: IREE's ONNX front end ignores a Cast's saturate.
  - spec: examples_integers
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      quotient, floored: 17%, off by 2
    intermittent: true
    reason: IREE's ONNX front end negates the lowest i8 to the highest, which shows with AVX2 and not with AVX-512.
  - spec: unary
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'unary[negative-i8]'
    stage: compare
    wrong:
      at_edges: up to 17%, off by up to 60
    intermittent: true
    reason: IREE's ONNX front end negates the lowest i8 to the highest, which shows with AVX2 and not with AVX-512.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: onnx
    where: op in [divide, floor_divide] and T == i32
    stage: compare
    wrong:
      at_edges: 0.12% to 0.64%, off by 0.2 to 20
    reason: IREE's ONNX front end takes a quotient of i32 through f32.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'integers[divide-u8]'
    stage: compare
    wrong:
      at_edges: 29% to 41%, off by 3 to 400
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: activation_modes
    target: cpu
    iree: '3.14'
    via: torch
    where: mode in [clipped_relu, clamp]
    stage: compare
    wrong:
      at_edges: up to 19%, not finite
    reason: IREE's PyTorch front end drops a NaN in the first operand of maximum, minimum and clamp.
  - spec: activations
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'activations[hard_sigmoid-f32]'
    stage: compare
    wrong:
      at_edges: up to 19%, not finite
    reason: IREE's PyTorch front end drops a NaN in the first operand of maximum, minimum and clamp.
  - spec: arithmetic
    target: cpu
    iree: '3.14'
    via: torch
    where: op in [maximum, minimum]
    stage: compare
    wrong:
      at_edges: 0.49% to 4.3%, not finite
    reason: IREE's PyTorch front end drops a NaN in the first operand of maximum, minimum and clamp.
  - spec: examples_arithmetic
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      whole_power: 50%, not finite
    reason: Through PyTorch this is a pow of floats, which IREE makes NaN for a negative base.
  - spec: pown
    target: cpu
    iree: '3.14'
    via: torch
    stage: compare
    wrong:
      z: 85% to 100%, not finite
    reason: Through PyTorch this is a pow of floats, which IREE makes NaN for a negative base.
  - spec: unary
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'unary[negative-i8]'
    stage: compare
    wrong:
      at_edges: up to 17%, off by up to 60
    intermittent: true
    reason: IREE's PyTorch front end negates the lowest i8 to the highest, which shows with AVX2 and not with AVX-512.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: op in [divide, floor_divide] and T == i32
    stage: compare
    wrong:
      at_edges: 0.16% to 0.64%, off by 0.2 to 20
    reason: IREE's PyTorch front end takes a quotient of i32 through f32.
  - spec: promotion
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'promotion[i8-u8]'
    stage: compile
    message: 'unimplemented: for conversion to byte or char type dstOriginalDtype has to be passed to convertScala'
    reason: IREE's PyTorch front end crashes on this conversion of a byte.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'integers[divide-u8]'
    stage: compare
    wrong:
      at_edges: 29% to 41%, off by 3 to 400
    reason: IREE's PyTorch front end reads unsigned integers as signed.
  - spec: quantize
    target: cpu
    iree: '3.14'
    via: torch
    where: op == quantize_linear and scales in [[7], [3, 7, 5]] and Q == u8
    stage: compare
    wrong:
      y: 11% to 37%, off by 0.05 to 6
    intermittent: true
    reason: IREE's PyTorch front end reads unsigned integers as signed, which shows with AVX2 and not with AVX-512.
  - spec: quantize
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'quantize[quantize_linear-scales_x-axis1-block0-u8-f32]'
    data: [extremes, sides]
    stage: compare
    wrong:
      y with extremes: 26% to 45%, off by 0.02 to 3
      y with sides: 37% to 57%, off by 0.05 to 6
    intermittent: true
    reason: IREE's PyTorch front end converts a float to u8 as if that were signed, which shows with AVX2 and not with AVX-512.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: onnx
    where: op in [divide, floor_divide] and T == i32
    data: extremes
    stage: compare
    wrong:
      y: up to 7.9%, off by up to 2e-6
      at_edges: 0.12% to 0.64%, off by 0.2 to 20
    reason: IREE's ONNX front end takes a quotient of i32 through f32.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: onnx
    where: case == 'integers[divide-u8]'
    data: extremes
    stage: compare
    wrong:
      y: 16% to 42%, off by 1 to 200
      at_edges: 29% to 41%, off by 3 to 400
    reason: IREE's ONNX front end reads u8 as signed.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: op in [divide, floor_divide] and T == i32
    data: extremes
    stage: compare
    wrong:
      y: up to 7.9%, off by up to 2e-6
      at_edges: 0.16% to 0.64%, off by 0.2 to 20
    reason: IREE's PyTorch front end takes a quotient of i32 through f32.
  - spec: integers
    target: cpu
    iree: '3.14'
    via: torch
    where: case == 'integers[divide-u8]'
    data: extremes
    stage: compare
    wrong:
      y: 16% to 42%, off by 1 to 200
      at_edges: 29% to 41%, off by 3 to 400
    reason: IREE's PyTorch front end reads u8 as signed.
