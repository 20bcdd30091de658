description: Found by opspec fuzz. Vulkan's default target asks for workgroup memory of a dynamic extent.
sweep:
  subject: [normalised, attended]
define:
  normalised(x): group_norm(x)
  attended(x): attention(uniform(f16[1, 1, 2]), transpose(x), transpose(x))
inputs:
  x: f16[2, dynamic(3)]
graph:
  y: subject(x)
