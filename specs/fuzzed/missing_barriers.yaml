description: Found by opspec fuzz. Vulkan's default target reads workgroup memory with no barrier in each of these.
sweep:
  subject: [hard, transposed, pooled, normalised, repeated, shifted]
define:
  hard(): hardmax(uniform(f32[2, 5, 2]), axis=0)
  transposed(): transpose(softmax(uniform(f32[2, 2, 2, 2])))
  pooled(): avg_pool(uniform(f16[2, 7, 2]), 2, layout=NWC)
  normalised(): instance_norm(uniform(f32[1, 1, 2, 9]), layout=NHWC)
  repeated(): broadcast(conv(uniform(f32[8, 2, 1]), uniform(f32[2, 2, 1]), layout=NWC), [2, 8, 1, 2])
  shifted(): matmul_integer(integers(i8[2, 2, 2], 1, 9), integers(i8[2, 2], 1, 9), full(i8[1], 1))
graph:
  y: subject()
