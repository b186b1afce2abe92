// Sliding windows of every kind. The tests change the width.
kix.problem @depthwise version 1 axes(n = 13) {
  %x = kix.input f32[2, 5, 11, n] uniform(-1, 1)
  %w = kix.parameter "w" f32[5, 1, 3, 3] uniform(-1, 1)
  %b = kix.parameter "b" f32[5] uniform(-1, 1)
  // Padding is zero, and not the sigmoid of zero.
  %active = kix.elementwise sigmoid(%x)
  %y = kix.conv(%active, %w, %b, padding = [1, 1], groups = 5)
  %z = kix.elementwise relu(%y)
  kix.output %z
}

kix.problem @multiplied_channels version 1 axes(n = 13) {
  %x = kix.input bf16[2, 3, 9, n] uniform(-1, 1)
  %w = kix.parameter "w" bf16[9, 1, 5, 3] uniform(-1, 1)
  %y = kix.conv(%x, %w, stride = [2, 2], padding = [2, 3], dilation = [1, 2], groups = 3)
  kix.output %y
}

kix.problem @narrow_groups version 1 axes(n = 13) {
  %x = kix.input f32[2, 12, 7, n] uniform(-1, 1)
  %w = kix.parameter "w" f32[12, 4, 3, 3] uniform(-1, 1)
  %y = kix.conv(%x, %w, padding = [1, 1], groups = 3)
  kix.output %y
}

kix.problem @large_kernel version 1 axes(n = 13) {
  %x = kix.input f32[1, 2, 12, n] uniform(-1, 1)
  %w = kix.parameter "w" f32[2, 1, 11, 11] uniform(-1, 1)
  %y = kix.conv(%x, %w, padding = [5, 5], groups = 2)
  kix.output %y
}

kix.problem @transposed_depthwise version 1 axes(n = 13) {
  %x = kix.input f32[2, 3, 6, n] uniform(-1, 1)
  %w = kix.parameter "w" f32[3, 1, 3, 4] uniform(-1, 1)
  %y = kix.conv_transpose(%x, %w, groups = 3)
  kix.output %y
}

kix.problem @dilated_maximum version 1 axes(n = 13) {
  %x = kix.input f32[2, 2, 9, 10, n] uniform(-2, -1)
  %y = kix.pool max(%x, window = [3, 3, 3], stride = [2, 2, 2], padding = [1, 1, 1],
                    dilation = [3, 1, 3])
  kix.output %y
}

kix.problem @long_average version 1 axes(n = 13) {
  %x = kix.input f32[2, 3, 20 * n] uniform(-1, 1)
  %y = kix.pool avg(%x, window = [40], stride = [1], padding = [4], count_include_pad = false)
  kix.output %y
}
