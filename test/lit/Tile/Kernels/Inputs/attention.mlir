kix.problem @attention version 1 axes(heads = 2, length = 328, width = 64) {
  %q = kix.input f32[heads, length, width] uniform(0, 1)
  %k = kix.input f32[heads, length, width] uniform(0, 1)
  %v = kix.input f32[heads, length, width] uniform(0, 1)
  %k_transposed = kix.permute(%k, order = [0, 2, 1])
  %scores = kix.matmul(%q, %k_transposed)
  %seen = kix.triangle lower(%scores)
  %weights = kix.elementwise relu(%seen)
  %y = kix.matmul(%weights, %v)
  kix.output %y
}
