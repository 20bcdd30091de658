description: MIOpenDriver convfp16 -n 2 -c 4 -H 6 -W 6 -k 4 -y 3 -x 3 -p 1 -q 1 -I NHWC -f NHWC -O NHWC -F 5
tags: [miopen]
inputs:
  x: laid_out(f16[2, 4, 6, 6], NHWC)
  w: laid_out(f16[4, 4, 3, 3], NHWC)
  dy: laid_out(f16[2, 4, 6, 6], NHWC)
graph:
  y: conv(x, w, padding=1, layout=NHWC)
  dw: conv_backward_weights(x, dy, [4, 3, 3, 4], padding=1, layout=NHWC)
outputs: [y, dw]
