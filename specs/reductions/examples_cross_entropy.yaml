description: Each row's softmax is 1/2, 1/4 and 1/4 in some order, so each loss is a multiple of ln 2.
tags: [reductions, losses, examples]
inputs:
  x: values(f32[4, 3], [[0.69314718, 0, 0], [0, 0, 0.69314718], [0, 0.69314718, 0], [0, 0, 0.69314718]])
  labels: values(i32[4], [0, 1, -100, 3])
  weight: values(f32[3], [1, 3, 8])
graph:
  each: cross_entropy(x, labels, reduction=none)
  mean: cross_entropy(x, labels)
  weighted: cross_entropy(x, labels, weight)
  without_0: cross_entropy(transpose(x), labels, axis=0, ignore_index=0, reduction=sum)
  smoothed: cross_entropy(x, labels, label_smoothing=0.75, reduction=none)
  dx: grad(mean, x)
outputs: [each, mean, weighted, without_0, smoothed, dx]
expect:
  each: values(f32[4], [0.69314718, 1.38629436, 0, 0])
  mean: values(f32, [1.03972077])
  weighted: values(f32, [1.21300757])
  without_0: values(f32, [1.38629436])
  smoothed: values(f32[4], [1.03972077, 1.21300757, 0, 0])
  dx: values(f32[4, 3], [[-0.25, 0.125, 0.125], [0.125, -0.375, 0.25], [0, 0, 0], [0, 0, 0]])
