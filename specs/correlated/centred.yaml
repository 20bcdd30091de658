description: A value meets its own mean, whose error is then in every element.
tags: [correlated]
sweep:
  T: [f32, f16, bf16]
inputs:
  x: normal(T[9, 1031], 3, 1)
graph:
  scaled: x * 1.1
  centred: scaled - reduce_mean(scaled, axes=[1], keepdims=true)
  variance: reduce_mean(centred * centred, axes=[1])
outputs: [centred, variance]
