description: MIOpenDriver convfp16 -n 2 -c 4 -H 6 -W 6 -k 4 -y 3 -x 3 -p 1 -q 1 -u 1 -v 1 -l 1 -j 1 -m conv -g 1 -F 0
tags: [miopen]
inputs:
  x: f16[2, 4, 6, 6]
  w: f16[4, 4, 3, 3]
  dy: f16[2, 4, 6, 6]
graph:
  y: conv(x, w, padding=1)
  dx: conv_backward_data(dy, w, [2, 4, 6, 6], padding=1)
  dw: conv_backward_weights(x, dy, [4, 4, 3, 3], padding=1)
outputs: [y, dx, dw]
