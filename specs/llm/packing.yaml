description: bitcast between widths, which packs and unpacks. GPTQ holds eight weights in an i32.
tags: [llm, quantized]
sweep:
  T, U: [[i32, u4], [i4, u8], [u8, f4e2m1fn], [u16, i32], [f32, u8]]
levels:
  default: {pick: first(3)}
inputs:
  x: T[5, 24] if floating(T) or bits(T) == 4 else integers(T[5, 24], 0, 2 ** min(bits(T), 31) - 1)
graph:
  y: convert(bitcast(x, U), f32) if bits(U) == 4 else bitcast(x, U)
