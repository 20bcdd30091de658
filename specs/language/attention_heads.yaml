description: An included definition with two results, called twice on a sequence of any length.
tags: [language]
include: blocks.yaml
sweep:
  L: [2, 7, 33]
inputs:
  x: f32[dynamic(L), 8]
  w: f32[6, 8, 4]
graph:
  first, weights: attention_head(x, w[0], w[1], w[2])
  second, unused: attention_head(x, w[3], w[4], w[5])
  y: concat([first, second], 1)
outputs: [y, weights]
