func.func @main(%arg0: tensor<2x4xf32> {iree.abi.output = 0 : index} loc("spec.yaml":5:1), %arg1: tensor<2x4xf32> loc("spec.yaml":5:1)) -> tensor<2x4xf32> {
  %0 = tensor.empty() : tensor<2x4xf32> loc("spec.yaml":6:12)
  %1 = linalg.generic {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>], iterator_types = ["parallel", "parallel"]} ins(%arg0, %arg1 : tensor<2x4xf32>, tensor<2x4xf32>) outs(%0 : tensor<2x4xf32>) {
  ^bb0(%in: f32 loc("spec.yaml":6:12), %in_0: f32 loc("spec.yaml":6:12), %out: f32 loc("spec.yaml":6:12)):
    %2 = arith.addf %in, %in_0 : f32 loc("spec.yaml":6:12)
    linalg.yield %2 : f32 loc("spec.yaml":6:12)
  } -> tensor<2x4xf32> loc("spec.yaml":6:12)
  return %1 : tensor<2x4xf32> loc("spec.yaml":5:1)
} loc("spec.yaml":5:1)
