description: Batch norm for inference, with f32 parameters beside narrow data too.
tags: [norms]
sweep:
  T, P: [[f32, f32], [f16, f32], [bf16, bf16], [f8e4m3fn, f8e4m3fn], [f64, f64]]
  layout, image: [[NCHW, [7, 9]], [NDHWC, [3, 1, 5]], [CNW, [17]]]
levels:
  default:
    pick: all
    where: (layout == NCHW and bits(T) != 16 and T != f64) or (layout == NDHWC and bits(T) == 16)
inputs:
  x: laid_out(T[2, 5, *image], layout)
  scale: P[5]
  bias: P[5]
  mean: P[5]
  variance: uniform(P[5], 0.25, 2)
graph:
  y: batch_norm(x, scale, bias, mean, variance, layout=layout)
