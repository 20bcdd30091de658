description: >-
  The fault of reversed_slice.yaml in the middle of 20 nodes, to try `opspec reduce` on.
tags: [regression]
inputs:
  image: f32[4, 8, 48, 64]
  w: f32[16, 8, 3, 3]
  scale: uniform(f32[16, 1, 1], 0.5, 1.5)
  shift: f32[16, 1, 1]
  mix: f32[32, 40]
  offset: f32[40]
graph:
  features: conv(image, w, padding=1)
  scaled: features * scale
  shifted: scaled + shift
  active: relu(shifted)
  pooled: max_pool(active, 2)
  rows: reshape(pooled, [64, 24, 32])
  squashed: tanh(rows)
  peak: reduce_max(rows, 2, keepdims=true)
  centred: rows - peak
  gate: sigmoid(centred)
  gated: squashed * gate
  kept: pooled[:, 3:14]
  mirrored: kept[:, ::-1]
  flat: reshape(mirrored, [44, 24, 32])
  joined: concat([flat, gated], 0)
  mixed: joined @ mix
  moved: mixed + offset
  turned: transpose(moved, [0, 2, 1])
  size: abs(turned)
  y: reduce_mean(size, 2)
