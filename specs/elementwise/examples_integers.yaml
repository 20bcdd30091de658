description: Integer arithmetic and bit operations, worked out from the definitions.
tags: [elementwise]
inputs:
  a: values(i8[6], [7, -7, 7, -128, 100, -1])
  b: values(i8[6], [2, 2, -2, -1, 0, 9])
graph:
  wrapped: add(a, a)
  quotient: divide(a, b)
  floored: floor_divide(a, b)
  modulus: mod(a, b)
  remainder: fmod(a, b)
  power: pow(a, b)
  size: abs(a)
  both: bitwise_and(a, b)
  either: bitwise_or(a, b)
  one: bitwise_xor(a, b)
  flipped: invert(a)
  left: left_shift(a, b)
  right: right_shift(a, b)
outputs: [wrapped, quotient, floored, modulus, remainder, power, size, both, either, one, flipped,
          left, right]
expect:
  wrapped: values(i8[6], [14, -14, 14, 0, -56, -2])
  quotient: values(i8[6], [3, -3, -3, -128, 0, 0])
  floored: values(i8[6], [3, -4, -4, -128, 0, -1])
  modulus: values(i8[6], [1, 1, -1, 0, 0, 8])
  remainder: values(i8[6], [1, -1, 1, 0, 0, -1])
  power: values(i8[6], [49, 49, 0, 0, 1, -1])
  size: values(i8[6], [7, 7, 7, -128, 100, 1])
  both: values(i8[6], [2, 0, 6, -128, 0, 9])
  either: values(i8[6], [7, -5, -1, -1, 100, -1])
  one: values(i8[6], [5, -5, -7, 127, 100, -10])
  flipped: values(i8[6], [-8, 6, -8, 127, -101, 0])
  left: values(i8[6], [28, -28, 0, 0, 100, 0])
  right: values(i8[6], [1, -2, 0, -1, 100, -1])
