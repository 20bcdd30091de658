failures:
  - spec: layers
    target: vulkan:default
    iree: 3.14
    where: layer == averaged and T == f32
    stage: compare
    wrong:
      dx with given, whole: up to 40%, off by up to 200
    intermittent: true
    reason: A convolution stores to workgroup memory and loads from it with no barrier between.
  - spec: cumprod
    target: cuda
    iree: 3.14
    where: exclusive
    stage: compare
    wrong:
      dx with any: up to 100%
    intermittent: true
    reason: An exclusive scan races with the fill of its first value; see reductions/known-failures.yaml.
  - spec: through_time
    target: cpu
    iree: '3.14'
    via: onnx
    stage: compare
    wrong:
      dh: 46% to 100%, off by up to 60
      dx: 85% to 100%, off by 0.4 to 50
      dw with given, large, large_2: 71% to 100%, off by 0.1 to 20
      dh with whole: 46% to 100%, off by up to 100
      dx with whole: 74% to 100%, off by 1 to 200
      dw with whole: 71% to 100%, off by 0.2 to 30
      dh with wide: 46% to 100%, off by up to 2e6
      dx with wide: 10% to 90%, off by 0.09 to 10
      dw with wide: 71% to 100%, off by 0.07 to 8
      dh with large: 46% to 100%, off by up to 2e8
      dx with large: 47% to 100%, off by 0.3 to 40
      dh with large_2: 46% to 100%, off by up to 4e15
      dx with large_2: 47% to 100%, off by 0.2 to 30
    reason: IREE's ONNX front end ignores the directions of a Scan.
  - spec: cumprod
    target: cpu
    iree: '3.14'
    via: onnx
    where: exclusive == true
    stage: compare
    wrong:
      dx: up to 18%, off by up to 6e-5
      dx with whole: up to 23%, off by up to 0.0002
    reason: IREE's ONNX front end takes an exclusive CumSum as the inclusive one less its input, which cancels.
