// Rows that one CTA does not hold.

kix.problem @pooled_batch_norm version 1 {
  %x = kix.input f32[20, 3, 38, 108] normal(100, 1)
  %w = kix.input f32[5, 3, 1, 1]
  %normed = kix.batch_norm(%x)
  %active = kix.elementwise relu(%normed)
  %mixed = kix.conv(%active, %w)
  %y = kix.pool avg(%mixed, window = 2, stride = 2)
  kix.output %y
}

kix.problem @softmax version 1 {
  %x = kix.input f32[3, 70004]
  %y = kix.softmax(%x, axis = 1)
  kix.output %y
}

kix.problem @layer_norm version 1 {
  %x = kix.input f32[2, 18000] normal(10, 1)
  %weight = kix.input f32[18000]
  %y = kix.layer_norm(%x, %weight)
  %peak = kix.reduction max(%weight, axes = 0)
  kix.output %y, %peak
}

// No run is aligned, and the pool leaves a row and a column over.
kix.problem @odd_planes version 1 {
  %x = kix.input f32[5, 3, 67, 71]
  %normed = kix.batch_norm(%x)
  %y = kix.pool max(%normed, window = 2, stride = 2)
  kix.output %y
}

// Each channel is a run, with a weight of its own.
kix.problem @group_norm version 1 {
  %x = kix.input f32[1, 4, 113, 111]
  %w = kix.input f32[4]
  %y = kix.group_norm(%x, %w, %w, groups = 2)
  kix.output %y
}
