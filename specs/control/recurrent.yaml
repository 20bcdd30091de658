description: RNN, GRU and LSTM layers, in each direction, over sequences of unlike lengths.
sweep:
  cell, gates: [[rnn, 1], [gru, 3], [lstm, 4]]
  direction, D, T: [[forward, 1, f32], [reverse, 1, f16], [bidirectional, 2, f32]]
levels:
  default: {where: "[cell, direction] in [[rnn, bidirectional], [gru, reverse], [lstm, forward]]"}
let:
  H: 8
inputs:
  x: T[5, 3, 6]
  w: normal(T[D, gates * H, 6], 0, 0.4)
  r: normal(T[D, gates * H, H], 0, 0.35)
  bias: T[D, 2 * gates * H]
  lengths: values(i32[3], [5, 2, 4])
  h: T[D, 3, H]
graph:
  results: cell(x, w, r, bias, lengths, h, direction=direction)
  y, last: results[:2]
