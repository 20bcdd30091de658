func.func @main(%arg0: tensor<7xf32> loc("spec.yaml":4:1)) -> tensor<7xf32> {
  %0 = tensor.empty() : tensor<7xf32> loc("spec.yaml":5:6)
  %1 = linalg.generic {indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> (d0)>], iterator_types = ["parallel"]} ins(%arg0 : tensor<7xf32>) outs(%0 : tensor<7xf32>) {
  ^bb0(%in: f32 loc("spec.yaml":5:6), %out: f32 loc("spec.yaml":5:6)):
    %2 = math.exp %in : f32 loc("spec.yaml":5:6)
    linalg.yield %2 : f32 loc("spec.yaml":5:6)
  } -> tensor<7xf32> loc("spec.yaml":5:6)
  return %1 : tensor<7xf32> loc("spec.yaml":4:1)
} loc("spec.yaml":4:1)
