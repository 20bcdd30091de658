description: A bias of a dynamic extent. Found by opspec fuzz through IREE's front end.
inputs:
  x: f32[1, 1, 3]
  w: f32[2, 1, 1]
  b: f32[dynamic(2)]
graph:
  y: conv(x, w, b)
