description: Instance and group norm, in layouts that put the channels anywhere.
tags: [norms]
sweep:
  op: [instance_norm, group_norm]
  T: [f32, f16, bf16]
  layout, image: [[NCHW, [5, 7]], [NDHWC, [3, 1, 3]], [CNW, [17]]]
levels:
  default:
    pick: all
    where: (T == f32) == (layout == NCHW) and (T == f16) == (layout == NDHWC)
inputs:
  x: normal(laid_out(T[2, 6, *image], layout), 1, 2)
  scale: T[6]
  bias: T[6]
graph:
  y: op(x, scale, bias, 3, layout=layout) if op == group_norm else op(x, scale, bias, layout=layout)
