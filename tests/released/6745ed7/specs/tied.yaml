inputs:
  cache: f32[2, 4]
  new: f32[2, 4]
graph:
  updated: cache + new
in_place: {updated: cache}
