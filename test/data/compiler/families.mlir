// Long and wide enough for several jobs, trips and splits. With `n` odd, nothing is aligned.

kix.problem @loops version 1 axes(n = 36) {
  %x = kix.input f32[3, 5, n]
  %half = kix.input bf16[3, 5, n]
  %channel = kix.input f32[5, 1]
  %image = kix.input f32[1, 2, 13, n]
  %taps = kix.input f32[2, 1, 3, 3]
  %sum = kix.elementwise add(%x, %channel)
  %twice = kix.elementwise mul(%half, 2)
  %pooled = kix.pool max(%image, window = 3, stride = 2, padding = 1)
  %filtered = kix.conv(%image, %taps, padding = 1, groups = 2)
  kix.output %sum, %twice, %pooled, %filtered
}

kix.problem @transposes version 1 axes(n = 36) {
  %x = kix.input f32[2, 70, n]
  %y = kix.input f32[2, n, 70]
  %half = kix.input f16[n, 3, 24]
  %turned = kix.permute(%x, order = [0, 2, 1])
  %sum = kix.elementwise add(%turned, %y)
  %reversed = kix.permute(%half, order = [2, 1, 0])
  kix.output %sum, %reversed
}

kix.problem @folds version 1 axes(n = 36) {
  %x = kix.input f32[3, 150, n] uniform(1000, 1001)
  %whole = kix.input i32[150, n] uniform(0, 9)
  %total = kix.reduction sum(%x, axes = [0, 1, 2])
  %columns = kix.reduction max(%x, axes = [0, 1])
  %spread = kix.reduction var(%x, axes = [1, 2])
  %column_spread = kix.reduction var(%x, axes = [0, 1])
  %first = kix.reduction argmax(%whole, axes = [0, 1])
  %least = kix.reduction argmin(%x, axes = 1)
  kix.output %total, %columns, %spread, %column_spread, %first, %least
}

kix.problem @rows version 1 axes(n = 36) {
  %x = kix.input f32[3, 50, n]
  %w = kix.input f32[50, n]
  %along = kix.softmax(%x, axis = 2)
  %across = kix.softmax(%x, axis = 1, log = true)
  %normed = kix.layer_norm(%x, %w, %w, axis = 1)
  kix.output %along, %across, %normed
}

kix.problem @scans version 1 axes(n = 36) {
  %x = kix.input f32[2, 150, n]
  %flat = kix.reshape(%x, shape = [2, -1])
  %backwards = kix.flip(%flat, axes = 1)
  %sums = kix.cumulative sum(%backwards, axis = 1)
  %forwards = kix.flip(%sums, axes = 1)
  %peaks = kix.cumulative max(%x, axis = 1)
  kix.output %forwards, %peaks
}
