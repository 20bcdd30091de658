failures:
  - spec: failing
    target: cpu
    iree: '3.14'
    where: T == f32
    stage: compare
    message: wrong result
    reason: Listed by the release
  - spec: failing
    target: cpu
    iree: '3.14'
    where: op == tanh
    stage: compile
    message: 'undefined symbol: tanh'
    reason: Listed by the release
