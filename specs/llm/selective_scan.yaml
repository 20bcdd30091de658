description: Mamba's selective scan. Each channel has a state that decays by what the token says.
tags: [llm]
sweep:
  size, L, D, N: [[small, 24, 4, 8], [full, 2048, 64, 16]]
levels:
  default: {where: size == small}
  full: {where: size == full}
define:
  step(h, decay, drive):
    next: decay * h + drive
    both: "[next, next]"
inputs:
  x: f32[L, D]
  delta: uniform(f32[L, D], 0.01, 0.2)
  A: uniform(f32[D, N], -4, -0.25)
  B: f32[L, N]
  C: f32[L, N]
  h0: f32[D, N]
graph:
  decay: exp(delta[..., None] * A)
  drive: (delta * x)[..., None] * B[:, None]
  last, states: scan(step, h0, [decay, drive])
  y: einsum([states, C], "ldn,ln->ld")
outputs: [y, last]
