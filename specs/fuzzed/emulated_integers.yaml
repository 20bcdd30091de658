description: Found by opspec fuzz. Integer code that does not compile for Vulkan's default target.
sweep:
  subject: [quotient, floored, magnitude, product, tiled, scattered, bytes_quotient]
define:
  quotient(): full(i64, 7) / full(i64, -2)
  floored(): floor_divide(full(i64, 7), full(i64, -2))
  magnitude(): abs(full(i64, -7))
  product(): integers(i64[64, 2], -99, 99) @ integers(i64[2], 1, 99)
  tiled(): tile(integers(i64[4, 4, 8], -99, 99), 2)
  scattered(): scatter_nd(uniform(f32[1]), integers(i64[64, 1], -1, 0), uniform(f32[64]))
  bytes_quotient(): integers(u8[64], 50, 255) / full(u8, 7)
graph:
  y: subject()
