description: Building blocks for other specs to include.
define:
  normalized(x, scale, shift):
    y: x * reshape(scale, [-1, 1, 1]) + reshape(shift, [-1, 1, 1])
  # ResNet's basic block, with its batch norms folded to a scale and a shift.
  residual_block(x, w1, w2, scale, shift, stride=1, projection=None):
    hidden: relu(normalized(conv(x, w1, padding=1, stride=stride), scale[0], shift[0]))
    main: normalized(conv(hidden, w2, padding=1), scale[1], shift[1])
    shortcut: x if stride == 1 else conv(x, projection, stride=stride)
    y: relu(main + shortcut)
  attention_head(x, wq, wk, wv):
    scores: (x @ wq) @ transpose(x @ wk) / shape(wq)[1] ** 0.5
    weights: softmax(scores, -1)
    y, attended: "[weights @ (x @ wv), weights]"
