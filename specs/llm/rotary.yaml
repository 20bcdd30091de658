description: Rotary embedding in both layouts, of all or of a part of each head, with tables by position.
tags: [llm, attention]
sweep:
  T: [f16, bf16, f32]
  interleaved: [false, true]
  R: [16, 5]
levels:
  default: {pick: all, where: T == (f16 if interleaved else bf16 if R == 16 else f32)}
inputs:
  x: T[2, 3, 7, 32]
  positions: integers(i32[2, 1, 7], 0, 63)
graph:
  angles: iota(f32[64, 1]) * exp(iota(f32[R]) * (-9.2103 / R))
  y: rotary_embedding(x, gather(cos(angles), positions), gather(sin(angles), positions), interleaved)
