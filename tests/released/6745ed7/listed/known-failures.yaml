failures:
  - spec: functions
    target: cpu
    iree: '3.14'
    where: op == tanh
    stage: compile
    message: 'undefined symbol: tanh'
    reason: Listed by the release itself.
  - spec: wrong
    target: cpu
    iree: '3.14'
    stage: compare
    wrong:
      y: 40% to 100%, off by up to 2e-5
    reason: Listed by the release itself.
