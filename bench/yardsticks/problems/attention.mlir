kix.problem @attention version 1 axes(heads = 48, length = 2048, width = 64) {
  %q = kix.input f16[1, heads, length, width] normal(0, 1)
  %k = kix.input f16[1, heads, length, width] normal(0, 1)
  %v = kix.input f16[1, heads, length, width] normal(0, 1)
  %y = kix.attention(%q, %k, %v)
  kix.output %y
}
