version: 1
tags: [data]
seed: 5
sweep:
  T: [f16, bf16, f8e4m3fn, i8, u32]
levels:
  default: {pick: random(4)}
define:
  shifted(a): a + integers(T[5], 0, 3)
inputs:
  plain: T[dynamic(3), 5]
  even: uniform(T[5], 1, 2)
  bell: normal(T[5], 4, 1)
  rims: edges(T[5])
constants:
  same: full(T[5], 2)
  listed: values(T[5], [1, 2, 3, 4, 5])
graph:
  y: shifted(shifted(plain))
  z: gather(concat([even, bell, same, listed], 0), [2, 19])
outputs: [y, z]
