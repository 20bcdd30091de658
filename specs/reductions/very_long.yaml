description: A mean of more elements than 16 bits can count. The sum is exact, so none can go missing.
tags: [reductions]
inputs:
  x: integers(f32[3, 70001], 1, 9)
graph:
  y: reduce_mean(x, 1)
