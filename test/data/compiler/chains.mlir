// Two products with a softmax or other work between them. The tests set the axes.

kix.problem @projected_relu version 1 axes(length = 37, keys = 45, width = 16) {
  %x = kix.input f32[length, 2, 40] normal(0, 1)
  %w = kix.parameter "w" f32[6 * width, 40] normal(0, 0.2)
  %all = kix.linear(%x, %w)
  %parts = kix.reshape(%all, shape = [length, 2, 3, 2, width])
  %heads = kix.permute(%parts, order = [2, 1, 3, 0, 4])
  %q = kix.slice(%heads, axis = 0, end = 1)
  %k = kix.slice(%heads, axis = 0, start = 1, end = 2)
  %v = kix.slice(%heads, axis = 0, start = 2)
  %turned = kix.permute(%k, order = [0, 1, 2, 4, 3])
  %products = kix.matmul(%q, %turned)
  %scores = kix.elementwise div(%products, 3)
  %past = kix.triangle lower(%scores, diagonal = -2)
  %weights = kix.elementwise relu(%past)
  %y = kix.matmul(%weights, %v)
  kix.output %y
}

kix.problem @causal_grouped version 1 axes(length = 37, keys = 45, width = 16) {
  %q = kix.input f32[1, 2, length, width] normal(0, 2)
  %k = kix.input f32[1, 1, keys, width] normal(0, 1)
  %v = kix.input f32[1, 1, keys, width] normal(0, 1)
  %y = kix.attention(%q, %k, %v, causal = true)
  kix.output %y
}

kix.problem @bf16_rows_masked_throughout version 1 axes(length = 37, keys = 45, width = 16) {
  %q = kix.input bf16[1, 2, length, width] normal(0, 1)
  %k = kix.input bf16[1, 2, keys, width] normal(0, 1)
  %v = kix.input bf16[1, 2, keys, width] normal(0, 1)
  %ones = kix.fill(shape = [length, keys], value = 1, dtype = bool)
  %seen = kix.triangle lower(%ones, diagonal = -3)
  %y = kix.attention(%q, %k, %v, %seen)
  kix.output %y
}

kix.problem @softmax_with_a_bias version 1 axes(length = 37, keys = 45, width = 16) {
  %q = kix.input f32[length, width] normal(0, 1)
  %k = kix.input f32[width, keys] normal(0, 1)
  %v = kix.input f32[keys, width + 3] normal(0, 1)
  %bias = kix.input f32[length, keys] normal(0, 3)
  %products = kix.matmul(%q, %k)
  %logits = kix.elementwise add(%products, %bias)
  %weights = kix.softmax(%logits, axis = 1)
  %y = kix.matmul(%weights, %v)
  kix.output %y
}

kix.problem @sigmoid_between version 1 axes(length = 37, keys = 45, width = 16) {
  %x = kix.input f32[length, width] normal(0, 1)
  %up = kix.parameter "up" f32[keys, width] normal(0, 0.3)
  %down = kix.parameter "down" f32[width, keys] normal(0, 0.3)
  %hidden = kix.linear(%x, %up)
  %active = kix.elementwise sigmoid(%hidden)
  %y = kix.linear(%active, %down)
  kix.output %y
}
