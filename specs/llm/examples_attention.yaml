description: Every score is 0, so each result is the mean of the values in sight. With the cap, two differ by ln 3.
tags: [llm, attention, examples]
inputs:
  q: full(f32[4, 2, 1], 0)
  k: full(f32[2, 4, 1], 1)
  v: values(f32[2, 4, 1], [1, 3, 5, 11, 20, 40, 60, 100])
  far: values(f32[2, 1], [0, 1000])
  x: values(f32[5], [1, 2, 3, 4, 5])
graph:
  grouped: attention(q, k, v)[..., 0]
  decoding: attention(q[0], k[0], v[0], causal=true, offset=2)
  sliding: attention(q[0], k[0], v[0], causal=true, offset=2, window=2)
  around: attention(q[0], k[0], v[0], window=2)
  each_its_own: attention(q[:2], k, v, causal=true, offset=[-1, 1])
  capped: attention(k[0, :1], far, v[0, :2], softcap=1.0986123)
  halves: rotary_embedding(x, [0.0, -1.0], [1.0, 0.0])
  neighbours: rotary_embedding(x, [0.0, -1.0], [1.0, 0.0], interleaved=true)
outputs: [grouped, decoding, sliding, around, each_its_own, capped, halves, neighbours]
expect:
  grouped: values(f32[4, 2], [[5, 5], [5, 5], [55, 55], [55, 55]])
  decoding: values(f32[2, 1], [3, 5])
  sliding: values(f32[2, 1], [4, 8])
  around: values(f32[2, 1], [2, 3])
  each_its_own: values(f32[2, 2, 1], [0, 1, 30, 40])
  capped: values(f32[1, 1], [2.5])
  halves: values(f32[5], [-3, -2, 1, -4, 5])
  neighbours: values(f32[5], [-2, 1, -3, -4, 5])
