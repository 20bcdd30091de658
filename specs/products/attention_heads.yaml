description: An attention head, written once and called for each of three heads.
tags: [products, attention]
sweep:
  T: [f32, f16]
define:
  head(x, weights, width=8):
    q: x @ weights[0]
    k: x @ weights[1]
    scores: q @ transpose(k, [1, 0]) * width ** -0.5
    mixed: softmax(scores) @ (x @ weights[2])
inputs:
  tokens: T[13, 24]
  projections: uniform(T[3, 3, 24, 8], -0.5, 0.5)
  output: T[24, 24]
graph:
  first: head(tokens, projections[0])
  second: head(tokens, projections[1])
  third: head(tokens, projections[2])
  y: concat([first, second, third], 1) @ output
